"""A right fix of a random program is spoiled. If that changes a result, it is never `verified`.

`SPOILED_FIXES=1000 pytest tests/verify/test_spoiled_fixes.py` is the long run.
"""

import re
from pathlib import Path

import torch
from hypothesis import assume, event, given
from hypothesis import strategies as st
from random_programs import HELPERS, lay_out, programs, seeded
from support import run_program, run_with_snapshots, write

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


def test_no_spoiled_fix_is_verified(shared_worker):
    @seeded("SPOILED_FIXES", 20)
    @given(programs(), st.permutations(sorted(SPOILERS)), st.randoms(use_true_random=False))
    def check(program, kinds, random):
        broken, meant = program
        lay_out(meant)
        try:
            expected = run_with_snapshots()["result"]
        except RuntimeError:
            assume(False)
        before = lay_out(broken).read_text()
        assume(autofix.apply("main.py", "helpers.py", verify=False, cache=False).patch)
        fixed = {name: Path(name).read_text() for name in ("main.py", "helpers.py")}
        header = before.count("\n", 0, before.index("weights[0] * 1"))
        versions = []
        for kind in kinds:
            found = list(spoiled_versions(fixed, kind, header))
            versions += [(kind, each) for each in random.sample(found, min(3, len(found)))]
        wrong = (each for each in versions if changes(result_of(each[1]), expected))
        kind, files = next(wrong, (None, None))
        assume(files)
        write("../old/main.py", before, prelude="")
        write("../old/helpers.py", HELPERS)
        for name, text in files.items():
            write(f"../new/{name}", text, prelude="")

        found = compare("../old", "../new", shared_worker, Settings(budget=Budget(examples=2)))

        event(f"{kind}: {found.status}")
        assert found.status != "verified", files["main.py"]

    check()
