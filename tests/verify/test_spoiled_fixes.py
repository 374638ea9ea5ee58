"""A right fix of a random program is spoiled. If that changes a result, it is never `verified`.

`SPOILED_FIXES=1000 pytest -s tests/verify/test_spoiled_fixes.py` is the long run.
"""

import difflib
import os
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from random import Random

import torch
from hypothesis import Phase, given, settings
from random_programs import HELPERS, lay_out, programs, seeded
from support import PRELUDE, run_program, run_with_snapshots, write

import autofix
from autofix.config.budget import Budget
from autofix.config.settings import Settings
from autofix.pipeline.compare import compare

INDENT = r"(?m)^( *)"
WRITE = r"(\w+(?:\[.*\] [+*]?=| [-+*]=|\.\w+_\(| = \w+ [-+*] | = \w+\.(?:mul|add|masked_fill)\().*)"
SPOILERS = {
    "detach": [
        (r"\.clone\(\)", ".detach().clone()"),
        (INDENT + r"(\w+) = \2([ .])", r"\1\2 = \2.detach()\3"),
    ],
    "dropped write": [(INDENT + WRITE, r"\1pass")],
    "no_grad": [(INDENT + WRITE, r"\1with torch.no_grad():\n\1    \2")],
    "lost alias": [
        (INDENT + r"(\w+) ([-+*])= (.*)", r"\1\2 = \2 \3 (\4)"),
        (INDENT + r"(\w+)((?:\[.*\] [+*]?=|\.\w+_\().*)", r"\1\2 = \2.clone()\n\1\2\3"),
        (", inplace=True", ""),
    ],
    "changed constant": [(r"(?<=[=*+(] )(\d)(?![\d.])", r"\1.01"), (r"0\.(2?5)\b", r"0.\g<1>1")],
}


def spoiled_versions(files, kind, lines_before):
    """Each with one place changed, in the code that the program drew or in a helper."""
    for name, text in files.items():
        for pattern, replacement in SPOILERS[kind]:
            for match in re.finditer(pattern, text):
                if name != "main.py" or text.count("\n", 0, match.start()) >= lines_before:
                    new = text[: match.start()] + match.expand(replacement) + text[match.end() :]
                    yield files | {name: new}


def result_of(files):
    for name, text in files.items():
        write(name, text, prelude="")
    try:
        return run_program()["result"]
    except Exception:
        return None


def changes(result, expected):
    try:
        torch.testing.assert_close(result, expected, equal_nan=True)
    except (AssertionError, TypeError, ValueError):
        return result is not None
    return False


def wrong_fixes(program, random):
    """For each way of spoiling the program's fix, one version that changes a result."""
    broken, meant = program
    lay_out(meant)
    try:
        expected = run_with_snapshots()["result"]
    except (RuntimeError, SyntaxError):
        return
    before = lay_out(broken).read_text()
    if autofix.apply(verify=False, cache=False).patch:
        fixed = {name: Path(name).read_text() for name in ("main.py", "helpers.py")}
        header = before.count("\n", 0, before.index("weights[0] * 1"))
        for kind in SPOILERS:
            found = list(spoiled_versions(fixed, kind, header))
            tried = random.sample(found, min(3, len(found)))
            wrong = (each for each in tried if changes(result_of(each), expected))
            yield from ((before, kind, each) for each in islice(wrong, 1))


def _edits(before, files):
    old, new = before + PRELUDE + HELPERS, files["main.py"] + files["helpers.py"]
    return "".join(difflib.unified_diff(old.splitlines(True), new.splitlines(True), n=12))


def test_no_spoiled_fix_is_verified(shared_worker):
    wanted, verdicts = int(os.environ.get("SPOILED_FIXES", 8)), Counter()

    @settings(seeded("SPOILED_FIXES", 8), phases=[Phase.generate])
    @given(programs())
    def check(program):
        fixes = wrong_fixes(program, Random(program[0]))
        for before, kind, files in islice(fixes, wanted - verdicts.total()):
            write("../old/main.py", before, prelude="")
            write("../old/helpers.py", HELPERS)
            for name, text in files.items():
                write(f"../new/{name}", text, prelude="")
            found = compare("../old", "../new", shared_worker, Settings(budget=Budget(examples=2)))
            assert found.status != "verified", _edits(before, files)
            verdicts[kind, found.status] += 1

    check()
    print(sorted(verdicts.items()))
    assert verdicts.total() == wanted
    assert sum(n for (_, status), n in verdicts.items() if status == "refuted") > wanted / 2
