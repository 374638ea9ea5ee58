"""Measure the installed torch and write the table: `python -m autofix.optable.generate`."""

import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy
import torch

from autofix.optable import distributions, samples
from autofix.optable.aliases import may_alias
from autofix.optable.probe import Observation, observe, tensors_in
from autofix.optable.samples import Sample
from autofix.optable.signatures import parameter_names, python_names, schemas
from autofix.optable.table import FLAGS, POOLS_TO_ONE, TABLE_PATH, changes_path, raw_table

Json = dict[str, Any]
FormKey = tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]
Runs = dict[FormKey, list[tuple[bool, Observation]]]

_NAMESPACES: dict[str, tuple[Any, str]] = {
    "torch": (torch, ""),
    "F": (torch.nn.functional, ""),
    "Tensor": (torch.Tensor, ""),
    "torch.linalg": (torch.linalg, "linalg."),
    "torch.special": (torch.special, "special."),
    "torch.fft": (torch.fft, "fft."),
}
_OPERATORS = {
    **{name: name for name in ("add", "sub", "mul", "pow", "matmul")},
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
# Samples of each form on which corner cases are tried.
_ALIAS_TRIES = 2
_WITHOUT_SCHEMA = ("float", "double", "half", "logsigmoid")
# These change the process or the tensor's role, or abort on arguments that do not fit.
_NOT_OPERATIONS = (
    "backward", "manual_seed", "seed", "set_", "resize", "retain_grad", "requires_grad",
    "save", "sparse", "quantize", "fbgemm", "mkldnn", "cudnn", "miopen", "batch_norm_",
    "record_stream", "pin_memory", "cuda", "is_", "rename", "refine", "align", "get_", "sym_",
    "initial_seed", "int_repr", "choose_", "coalesce", "warn", "wait", "map",
)  # fmt: skip


def operations() -> Iterator[tuple[str, str, Callable[..., Any]]]:
    """Each public callable: its name in the table, the name of its samples, and itself."""
    for prefix, (namespace, family) in _NAMESPACES.items():
        for name in dir(namespace):
            if name.startswith("_"):
                continue
            if name.startswith(_NOT_OPERATIONS) or "sparse" in name or "backward" in name:
                continue
            function = getattr(namespace, name)
            wrapped = getattr(function, "__module__", None) in (
                "torch.functional",
                "torch.nn.functional",
            )
            is_operation = wrapped or schemas(family + name) or name in _WITHOUT_SCHEMA
            if callable(function) and not isinstance(function, type) and is_operation:
                yield f"{prefix}.{name}", family + name, function
    for operator, name in _OPERATORS.items():
        for spelling in (f"__{operator}__", f"__r{operator}__", f"__i{operator}__"):
            if hasattr(torch.Tensor, spelling):
                yield f"Tensor.{spelling}", name, getattr(torch.Tensor, spelling)
    yield "Tensor.__getitem__", "getitem", torch.Tensor.__getitem__
    yield "Tensor.__setitem__", "setitem", _assign


def _assign(self: torch.Tensor, key: Any, value: Any) -> torch.Tensor:
    self[key] = value
    return self


@dataclass
class ProbedCall:
    name: str
    function: Callable[..., Any]
    names: tuple[str, ...]
    sample: Sample
    constructor: Sample | None = None
    """The arguments that a layer was built with."""

    @property
    def positional(self) -> tuple[str, ...]:
        return self.names[: len(self.sample.args)]

    @property
    def arguments(self) -> Json:
        return dict(zip(self.positional, self.sample.args, strict=True)) | self.sample.kwargs

    @property
    def key(self) -> FormKey:
        settings, given = {}, self.arguments
        if built := self.constructor:
            settings = dict(zip(python_names(type(self.function)), built.args, strict=False))
            settings = {n: value for n, value in (settings | built.kwargs).items() if n != "dim"}
        settings |= given
        tensors = tuple(sorted(n for n, v in given.items() if any(True for _ in tensors_in(v))))
        flags = tuple(f for f in FLAGS if settings.get(f) is not None and settings[f] is not False)
        if repr(settings.get("output_size")) in ("1", "(1,)", "(1, 1)", "(1, 1, 1)"):
            flags += (POOLS_TO_ONE,)
        return self.names, tensors, flags


def measure(wanted: Callable[[str], bool] = lambda name: True) -> Json:
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pool, generic = samples.operation_samples(), samples.generic_samples()
        entries: Json = {}
        for name, family, function in operations():
            if wanted(name):
                own = pool.get(family.removesuffix("_"), [])
                forms = _observed(_calls(name, family, function, own))
                forms = forms or _observed(_calls(name, family, function, generic))
                if forms:
                    entries[name] = {"forms": forms}
        entries |= _layers(wanted) | _distributions(wanted)
        for name in _aliasing(entries):
            entries[name]["may_alias"] = True
        return entries


def _aliasing(entries: Json) -> set[str]:
    found, tries = set(), Counter[tuple[str, FormKey]]()
    for each in probed_calls():
        if each.name in entries and each.name not in found:
            tries[each.name, each.key] += 1
            if tries[each.name, each.key] <= _ALIAS_TRIES:
                call = partial(_call, each.function, each.positional)
                if may_alias(each.name, each.function, call, each.arguments):
                    found.add(each.name)
    return found


def probed_calls() -> Iterator[ProbedCall]:
    """The calls that `measure` tries, without running them."""
    pool, generic = samples.operation_samples(), samples.generic_samples()
    for name, family, function in operations():
        yield from _calls(name, family, function, pool.get(family.removesuffix("_")) or generic)
    yield from _layer_calls(lambda name: True)
    for name, _, function, own in distributions.probes():
        yield from _calls(name, "", function, own)


def _calls(
    name: str, family: str, function: Callable[..., Any], pool: list[Sample]
) -> Iterator[ProbedCall]:
    for sample in _with_inplace(function, pool):
        if not name.startswith("Tensor.") or isinstance(sample.args[0], torch.Tensor):
            names = parameter_names(function, name[7:] if "__" in name else family, sample)
            yield ProbedCall(name, function, names, sample)


def _layer_calls(wanted: Callable[[str], bool]) -> Iterator[ProbedCall]:
    for kind, constructor, call in samples.layer_samples():
        name = f"nn.{kind.__name__}"
        if wanted(name) and getattr(torch.nn, kind.__name__, None) is kind:
            for built in _with_inplace(kind, [constructor]):
                layer = kind(*built.args, **built.kwargs)
                if any(map(torch.nn.parameter.is_lazy, layer.parameters())):
                    layer(*call.args, **call.kwargs)
                yield ProbedCall(name, layer, parameter_names(layer.forward, "", call), call, built)


def _observed(calls: Iterable[ProbedCall]) -> list[Json]:
    seen: Runs = defaultdict(list)
    for call in calls:
        _record(seen, call, {})
    return _forms(seen)


def _layers(wanted: Callable[[str], bool]) -> Json:
    seen: dict[str, Runs] = defaultdict(lambda: defaultdict(list))
    weight_names: dict[str, dict[str, None]] = defaultdict(dict)
    for call in _layer_calls(wanted):
        layer: Any = call.function
        weights = dict(layer.named_parameters())
        weight_names[call.name] |= dict.fromkeys(weights)
        _record(seen[call.name], call, weights)
    return {
        name: {
            "constructor": python_names(getattr(torch.nn, name[3:])),
            "weights": list(weight_names[name]),
            "forms": _forms(observed),
        }
        for name, observed in seen.items()
        if observed
    }


def _distributions(wanted: Callable[[str], bool]) -> Json:
    return {
        name: {"constructor": constructor, "forms": forms}
        for name, constructor, function, pool in distributions.probes()
        if wanted(name) and (forms := _observed(_calls(name, "", function, pool)))
    }


def _with_inplace(function: Callable[..., Any], pool: list[Sample]) -> Iterator[Sample]:
    names = python_names(function)
    for sample in pool:
        if "inplace" not in names:
            yield sample
            continue
        for flag in (False, True):
            yield Sample(sample.args[: names.index("inplace")], {**sample.kwargs, "inplace": flag})


def _record(seen: Runs, probed: ProbedCall, weights: dict[str, torch.Tensor]) -> None:
    call = partial(_call, probed.function, probed.positional)
    for strided in (False, True):
        try:
            observation = observe(call, probed.arguments, weights, strided)
        except Exception:  # Samples are shared between spellings, and not all of them fit.
            return
        seen[probed.key].append((strided, observation))


def _call(function: Callable[..., Any], positional: tuple[str, ...], arguments: Json) -> Any:
    keywords = {name: value for name, value in arguments.items() if name not in positional}
    return function(*(arguments[name] for name in positional), **keywords)


def _forms(seen: Runs) -> list[Json]:
    forms = []
    for (names, tensors, flags), runs in sorted(seen.items()):
        dense = [observation for strided, observation in runs if not strided]
        every = [observation for _, observation in runs]
        form = {
            "params": list(names),
            "tensors": list(tensors),
            "flags": list(flags),
            **_results(dense, every),
            "saves": _saves(dense, every),
            "unless": _unless(dense),
            "private": sorted(set().union(*(each.private for each in every))),
            "writes": sorted(set.intersection(*(each.writes for each in dense))),
        }
        forms.append({key: value for key, value in form.items() if value})
    return forms


def _saves(dense: list[Observation], every: list[Observation]) -> list[list[str]]:
    """`[what, whose gradient needs it, how often]`."""
    rows = []
    for what, trigger in sorted(set().union(*(each.saves for each in dense))):
        always = (
            all((what, trigger) in run.saves for run in runs if run.could_save(what, trigger))
            for runs in (dense, every)
        )
        rows.append([what, trigger, how_often(*always)])
    return rows


def _unless(runs: list[Observation]) -> list[list[str]]:
    """`[what, argument]`: it is not saved once that argument needs a gradient too."""
    saves = set().union(*(run.saves for run in runs))
    together = [run.saved_with_all for run in runs if run.saved_with_all is not None]
    dropped = {what for what, _ in saves}.difference(*together) if together else set()
    triggers = set().union(*(run.triggers for run in runs))
    return sorted([what, by] for what in dropped for by in triggers if (what, by) not in saves)


def how_often(when_contiguous: bool, in_any_layout: bool) -> str:
    return "always" if in_any_layout else "contiguous" if when_contiguous else "sometimes"


def _results(dense: list[Observation], every: list[Observation]) -> Json:
    plainest = min(dense, key=lambda each: len(each.outputs))
    pieces = all(isinstance(each.structure, list) for each in dense) and (
        any(output["alias"] for output in plainest.outputs)
    )
    outputs = []
    for position in range(1 if pieces else len(plainest.outputs)):
        ordinary = [each.outputs[position] for each in dense]
        all_layouts = [each.outputs[position] for each in every if each.outputs[position:]]
        alias = next((each["alias"] for each in ordinary if each["alias"]), None)
        dtypes = {each["dtype"] for each in ordinary}
        often = how_often(*(all(o["alias"] for o in runs) for runs in (ordinary, all_layouts)))
        output = {
            "alias": alias and [alias, often],
            "grad": sorted(set().union(*(each["grad"] for each in ordinary))),
            "dtype": dtypes.pop() if len(dtypes) == 1 else None,
            "same_shape": all(each["same_shape"] for each in ordinary),
            "keeps_strides": not all(each["contiguous"] for each in all_layouts),
            "restrides": not all(each["contiguous"] for each in ordinary),
            "refuses": any(each["refuses"] for each in ordinary),
        }
        outputs.append({key: value for key, value in output.items() if value})
    returns = "pieces" if pieces else plainest.structure
    return {"returns": returns, "fields": list(plainest.fields), "outputs": outputs}


def render(entries: Json) -> str:
    not_only_torch = {*dir(numpy.ndarray), *dir(list), *dir(dict), *dir(str), *dir(set)}
    shared = sorted(n for n in not_only_torch if hasattr(torch.Tensor, n) and n[0] != "_")
    version = torch.__version__.split("+")[0]
    facts = {"torch": version, "shared_methods": shared, "saves_privately": _private(entries)}
    return render_entries(facts, entries)


def _private(entries: Json) -> list[str]:
    """Takes that fact out of the forms, as it is kept for whole operations and for one release."""
    return [
        name
        for name, entry in sorted(entries.items())
        if entry and {each for form in entry["forms"] for each in form.pop("private", ())} == {True}
    ]


def render_entries(facts: Json, entries: Json) -> str:
    """One entry a line, so that a release's changes read as a diff."""
    lines = [f"{json.dumps(name)}:{_compact(entries[name])}" for name in sorted(entries)]
    head = ",\n".join(f'"{key}":{_compact(value)}' for key, value in facts.items())
    return "{" + head + ',\n"entries":{\n' + ",\n".join(lines) + "\n}}\n"


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def main() -> None:
    """On another release than the table's, only what differs is written."""
    text, table = render(measure()), raw_table()
    path = changes_path(torch.__version__)
    if path == changes_path(table["torch"]):
        TABLE_PATH.write_text(text)
        return
    known, measured = table["entries"], json.loads(text)["entries"]
    names = [name for name in known | measured if known.get(name) != measured.get(name)]
    path.write_text(render({name: measured.get(name) for name in names}))


if __name__ == "__main__":
    main()
