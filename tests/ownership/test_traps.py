"""In each program of fixtures/ownership, an obvious fix changes the result or is hard to prove."""

import shutil

import pytest
import torch
from support import FIXTURES, run_program, run_with_snapshots, write

import autofix

PROGRAMS = sorted((FIXTURES / "ownership").iterdir())
# These get no finding or no safe fix.
LEFT = """
    attribute-read-by-a-method-before-it-is-full class-level-patch conditional-sequential-head
    einsum-of-a-list exempted-layer-is-deleted-from exempted-layer-moves factory-falls-off-its-end
    filtered-comprehension flag-set-for-one-model-only function-mode-keeps-results
    global-module-hook
    helper-called-again-in-a-try helper-given-none helper-reads-the-list-first
    helper-rebinds-its-list layer-swapped-by-name list-read-before-it-is-full
    list-read-by-a-closure-before-it-is-full literal-loop-that-breaks
    loop-over-many-modules-hooks-them module-dict-update name-with-two-starts
    negative-index-and-insert patched-forward sequential-reused-inner size-of-a-batch-object
    wrapped-chain-keeps-its-input
""".split()


@pytest.mark.parametrize("folder", PROGRAMS, ids=lambda folder: folder.name)
def test_a_default_patch_keeps_the_result(folder, project):
    shutil.copytree(folder, project, dirs_exist_ok=True, ignore=shutil.ignore_patterns("meant.py"))
    with pytest.raises(RuntimeError, match=r"in-?place"):
        run_program()
    meant = folder / "meant.py"
    expected = (run_program(meant) if meant.exists() else run_with_snapshots())["result"]

    patch = autofix.apply(verify=False, cache=False).patch

    assert bool(patch) == (folder.name not in LEFT)
    if patch:
        torch.testing.assert_close(run_program()["result"], expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("expansion", "other"),
    [
        ("rows = base.expand(len(x), -1)", "base"),
        ("rows, more = torch.meshgrid(base, base)", "more"),
    ],
)
@pytest.mark.filterwarnings("ignore:torch.meshgrid")
def test_a_write_to_an_expanded_batch_of_one_still_reaches_its_base(expansion, other):
    code = f"""
        def add_rows(x):
            base = x * 2
            {expansion}
            rows += 1
            return {other}

        result = add_rows(torch.ones(1))
    """
    expected = run_program(write("main.py", code))["result"]
    autofix.apply(verify=False, cache=False)
    torch.testing.assert_close(run_program()["result"], expected)
