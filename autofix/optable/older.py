"""Measure older releases: `python -m autofix.optable.older PYTHON...`, on the table's own torch.

Old builds lack torch's samples, so the table's calls are recorded here and replayed there, and here
too for comparison. A few calls of each form run first, and all of a form in which those differ.
"""

import contextlib
import io
import json
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from autofix.optable import generate
from autofix.optable.generate import FormKey, Json
from autofix.optable.table import TABLE_PATH, raw_table

FIRST_CALLS = 3
_FACTS = b""
Calls = dict[tuple[str, FormKey], list[tuple[bytes, bytes]]]
"""By operation and form, each call on contiguous and on transposed tensors."""


class _Pickler(pickle.Pickler):
    """torch's own format is not one that every release reads."""

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        is_tensor = isinstance(value, torch.Tensor)
        return (value.tolist(), tuple(value.shape), value.dtype) if is_tensor else None


class Replayer:
    def __init__(self, python: str) -> None:
        self._python = python
        self.results: dict[bytes, Json | None] = {}

    def run(self, calls: list[bytes]) -> None:
        while pending := [each for each in dict.fromkeys(calls) if each not in self.results]:
            with tempfile.TemporaryDirectory() as folder:
                given, answers = Path(folder, "calls"), Path(folder, "results")
                given.write_bytes(pickle.dumps(pending, 4))
                script = Path(__file__).with_name("replay.py")
                subprocess.run([self._python, "-I", script, given, answers], stdout=sys.stderr)
                lines = answers.read_text().splitlines()
            # If a line is missing, that call crashed the process.
            self.results |= zip(pending, [*map(json.loads, lines), None], strict=False)


def recorded_calls() -> Calls:
    calls: Calls = defaultdict(list)
    entries = raw_table()["entries"]
    known = {(name, _key(form)) for name, entry in entries.items() for form in entry["forms"]}
    for probed in generate.probed_calls():
        if (probed.name, probed.key) in known and not _casts(probed):
            built = probed.constructor and (probed.constructor.args, probed.constructor.kwargs)
            call = probed.name, built, probed.positional, probed.arguments
            with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
                pair = pickled((*call, False)), pickled((*call, True))
                calls[probed.name, probed.key].append(pair)
    return calls


def differences(calls: Calls, own: Replayer, other: Replayer) -> tuple[Json, int]:
    """The entries whose saves differ, and how many operations could be compared."""

    def both(chosen: list[bytes]) -> None:
        own.run(chosen)
        other.run(chosen)

    def compared(chosen: list[bytes]) -> Iterator[tuple[str, set[str], set[str], list[str]]]:
        for ours, theirs in ((own.results[each], other.results[each]) for each in chosen):
            for by in ours["saves"].keys() & theirs["saves"] if ours and theirs else ():
                assert ours and theirs
                yield by, set(ours["saves"][by]), set(theirs["saves"][by]), theirs["weights"]

    def changed(chosen: list[bytes]) -> set[tuple[str, str]]:
        return {(what, by) for by, ours, theirs, _ in compared(chosen) for what in ours ^ theirs}

    def made(chosen: list[bytes], what: str, by: str) -> list[bool]:
        rows = (row for row in compared(chosen) if row[0] == by)
        return [what in row[2] for row in rows if what in row[3] or not what.startswith("self.")]

    first = {
        form: [*(dense for dense, _ in pairs[:: -(-len(pairs) // FIRST_CALLS)]), pairs[0][1]]
        for form, pairs in calls.items()
    }
    both([each for chosen in first.values() for each in chosen])
    differing = [form for form, chosen in first.items() if changed(chosen)]
    both([each for form in differing for pair in calls[form] for each in pair])
    entries: Json = defaultdict(lambda: {"forms": []})
    for name, key in differing:
        dense, strided = map(list, zip(*calls[name, key], strict=True))
        form = next(each for each in raw_table()["entries"][name]["forms"] if _key(each) == key)
        rates = {(what, by): often for what, by, often in form.get("saves", ())}
        for pair in changed(dense + strided):
            rates.pop(pair, None)
            if any(usually := made(dense, *pair)):
                rates[pair] = generate.how_often(all(usually), all(usually + made(strided, *pair)))
        saves = [[*pair, often] for pair, often in sorted(rates.items())]
        if saves != form.get("saves", []):
            named = dict(zip(("params", "tensors", "flags"), key, strict=True))
            entries[name]["forms"].append({**named, "saves": saves})
    return entries, len({name for (name, _), chosen in first.items() if any(compared(chosen))})


def _casts(probed: generate.ProbedCall) -> bool:
    """What such a call saves is a copy, which says nothing of the usual call."""
    dtypes = (each for each in probed.arguments.values() if isinstance(each, torch.dtype))
    return any(each is not torch.float32 for each in dtypes)


def _key(form: Json) -> FormKey:
    params, tensors, flags = (tuple(form.get(each, ())) for each in ("params", "tensors", "flags"))
    return params, tensors, flags


def pickled(value: object) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream, 4).dump(value)
    return stream.getvalue()


def main(pythons: list[str]) -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    calls, own = recorded_calls(), Replayer(sys.executable)
    for python in pythons:
        other = Replayer(python)
        other.run([_FACTS])
        facts = other.results[_FACTS] or sys.exit(f"{python} cannot run a process group on gloo")
        entries, count = differences(calls, own, other)
        path = TABLE_PATH.with_name(f"saves-{facts['torch'].rpartition('.')[0]}.json")
        path.write_text(generate.render_entries({**facts, "compared": count}, entries))
        print(f"{path.name}: {len(entries)} of {count} operations differ", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
