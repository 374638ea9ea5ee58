"""Each program of fixtures/programs is repaired by reading alone, and computes what it meant."""

import shutil

import pytest
import torch
from support import FIXTURES, findings, run_program, run_with_snapshots, write

import autofix

PROGRAMS = sorted((FIXTURES / "programs").iterdir())
# Their fixes rest on an assumption: hooks, what a leaf's write means, or code that is not resolved.
ASSUMING = """
    checkpointed-alias custom-backward default-dict-loss empty-sequential inner-loop-function
    layer-or-identity maml-dict maml-list many-layers tapped-then-written-twice topk-indices
    two-optional-layers
""".split()


@pytest.mark.parametrize("folder", PROGRAMS, ids=lambda folder: folder.name)
def test_program(folder, project):
    shutil.copytree(folder, project, dirs_exist_ok=True, ignore=shutil.ignore_patterns("meant.py"))
    with pytest.raises(RuntimeError, match=r"in-?place"):
        run_program()
    meant = folder / "meant.py"
    expected = (run_program(meant) if meant.exists() else run_with_snapshots())["result"]

    report = autofix.apply(verify=False, cache=False, unsafe_fixes=folder.name in ASSUMING)

    assert all(each.fix.safe for each in report.findings) == (folder.name not in ASSUMING)
    torch.testing.assert_close(run_program()["result"], expected, rtol=1e-4, atol=1e-6)
    assert not findings()


def test_a_leaf_whose_caller_asks_for_its_gradient_gets_no_safe_fix():
    path = write("main.py", """
        x = torch.randn(3, requires_grad=True)
        def f(x):
            x -= 0.5
            return x.sin()
        torch.autograd.grad(f(x).sum(), x)
    """)  # fmt: skip
    before = path.read_text()
    (finding,) = autofix.apply(verify=False).findings
    assert not finding.fix.safe and path.read_text() == before


def test_two_writes_to_one_save_share_a_clone(project):
    shutil.copy(FIXTURES / "programs/two-ifs/main.py", project)
    assert autofix.apply(verify=False).patch.count(".clone()") == 1


def test_a_clone_stands_before_the_loop():
    path = write("main.py", """
        x = torch.randn(3, 3, requires_grad=True)
        y = x.exp()
        for i in range(3):
            y[i, i] = 0
        y.sum().backward()
    """)  # fmt: skip
    autofix.apply(verify=False)
    assert "y = y.clone()\nfor i in" in path.read_text()
    assert run_program()["x"].grad.diagonal().tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "switch", ["Trainer(precision='bf16-mixed')", "Arguments(fp16=True)", "model.half()"]
)
def test_a_script_that_mixes_precisions_keeps_the_dtype(switch):
    path = write("model.py", """
        def forward(x, y):
            h = torch.relu(x)
            h += y
            return h
    """)  # fmt: skip
    write("launch.py", f"from trainers import *\n{switch}\n")
    autofix.apply(verify=False)
    x = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    h = run_program(path)["forward"](x, torch.ones(2))
    h.sum().backward()
    assert h.dtype == torch.bfloat16


def test_a_sum_that_may_have_a_graph_never_goes_under_no_grad():
    write("main.py", """
        import trainers
        total = torch.zeros((), requires_grad=True)
        total += trainers.loss()
        total.backward()
    """)  # fmt: skip
    (finding,) = autofix.apply(verify=False).findings
    assert finding.applied and finding.fix.strategy != "no-grad"


def test_a_layer_out_of_sight_that_saves_the_tensor_is_cured_by_a_run(shared_worker):
    write("main.py", """
        import pickle

        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = pickle.loads(pickle.dumps(nn.Linear(3, 3)))

            def forward(self, x):
                x = torch.relu(x)
                x += self.inner(x)
                return x

        start = torch.randn(2, 3, requires_grad=True)
        block = Block()
        block(start).pow(2).sum().backward()
        result = [start.grad, block.inner.weight.grad]
    """)  # fmt: skip
    expected = run_with_snapshots()["result"]
    assert "x = x + self.inner(x)" in autofix.apply().patch
    torch.testing.assert_close(run_program()["result"], expected)


def test_one_subclass_does_not_vouch_for_another():
    path = write("model.py", """
        import collections

        class Base(nn.Module):
            def encode(self, x):
                raise NotImplementedError

            def forward(self, x):
                states = self.encode(x)
                size = states.sin()
                states.mul_(2)
                return states + size

        class Fresh(Base):
            def encode(self, x):
                return torch.tanh(x)

        class Queued(Base):
            def __init__(self, queue):
                super().__init__()
                self.queue = collections.deque(queue)

            def encode(self, x):
                return self.queue.pop()
    """)  # fmt: skip
    assert autofix.apply(verify=False).patch
    kept = torch.ones(2)
    run_program(path)["Queued"]([kept])(None)
    assert kept.tolist() == [2, 2]
