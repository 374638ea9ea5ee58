"""Code as repositories hold it runs in a harness, and a wrong fix is still noticed there."""

import pytest
import torch
from support import run_program, run_with_snapshots, write

import autofix
from autofix.config.budget import Budget
from autofix.fixing.candidate import Candidate
from autofix.pipeline.inspection import inspect
from autofix.pipeline.verifier import WorkerVerifier
from autofix.source.edits import TextEdit
from autofix.source.project import Project

# What keeps each program from running as it is, with the scope that should be reached.
PROGRAMS = {
    "an operand from a missing package": ("slice", """
        from absent_package import Graph, gather

        class Conv(Graph):
            def forward(self, x, edges):
                out = torch.relu(x)
                out += self.spread(gather(x, edges))
                return out
    """),
    "a layer that is wider than what arrives": ("slice", """
        class Head(nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.norm = nn.Conv2d(5, 7, 1), nn.BatchNorm2d(11)

            def forward(self, x):
                y = self.norm(self.first(x)).tanh()
                y *= 2
                return y
    """),
    "a size that turns out to be a sequence": ("function", """
        class Stages(nn.Module):
            def __init__(self, plan):
                super().__init__()
                self.plan = plan
                self.fc = nn.Linear(self.plan[0], self.plan[2])

            def forward(self, x):
                y = self.fc(x).sigmoid()
                y -= x
                return y
    """),
    "a constructor that hands its arguments on": ("function", """
        class Part(nn.Module):
            def __init__(self, inputs, outputs):
                super().__init__()
                self.fc = nn.Linear(inputs, outputs)

        class Gate(Part):
            def __init__(self, *args, **kwargs):
                super().__init__(*args, **kwargs)

            def forward(self, x):
                return self.fc(x).sigmoid().mul_(x)
    """),
    "a branch that an option selects": ("function", """
        class Mixer(nn.Module):
            def __init__(self, width, gates):
                super().__init__()
                self.is_gated = gates > 8
                if self.is_gated:
                    self.gate = nn.Linear(width, width)

            def forward(self, x, shift=None):
                if self.is_gated and shift is not None:
                    x = self.gate(x).tanh()
                    x += shift
                return x
    """),
    "a model with billions of weights": ("slice", """
        class Big(nn.Module):
            def __init__(self):
                super().__init__()
                self.up, self.down = nn.Linear(65536, 65536), nn.Linear(65536, 65536)

            def forward(self, x):
                y = torch.relu(self.up(x))
                y += x
                return self.down(y)
    """),
    "a model with thousands of layers": ("slice", """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = nn.Linear(2, 2)

        class Deep(nn.Module):
            def __init__(self):
                super().__init__()
                self.rest = nn.ModuleList(Block() for _ in range(100_000))

            def forward(self, x):
                return x.exp().add_(1)
    """),
    "a layer whose factory cannot run": ("slice", """
        import absent_package

        def activation():
            absent_package.count()
            return nn.Tanh()

        class Unit(nn.Module):
            def __init__(self):
                super().__init__()
                self.squash = activation()

            def forward(self, x):
                y = self.squash(x)
                y += x
                return y
    """),
    "a loop and a context that cannot be entered": ("slice", """
        import absent_package

        def total_loss(x):
            with absent_package.timer("total"), torch.enable_grad():
                for name, (low, high) in absent_package.ranges():
                    y = x.exp()
                    y *= high
            return y
    """),
    "a view that does not fit": ("slice", """
        def scores_loss(x):
            y = x.softmax(-1)
            rows = y.view(7, 13)
            rows *= 2
            return y
    """),
    "a split into three": ("slice", """
        def attend(packed):
            q, k, v = packed.reshape(5, 3, 7).mul(2).unbind(0)
            q *= 0.5
            return q + k * v
    """),
    "indices among the arguments": ("function", """
        def directions_loss(points: torch.Tensor, pairs: torch.Tensor):
            edge = points[pairs[:, 1]] - points[pairs[:, 0]]
            edge /= edge.norm(dim=-1, keepdim=True)
            return edge
    """),
    "inputs that must be positive": ("function", """
        def spread_loss(variance):
            y = variance.sqrt()
            y += 1
            return y
    """),
    "boundaries that have to rise": ("function", """
        class Bands(nn.Module):
            def __init__(self, edges):
                super().__init__()
                self.edges = edges

            def forward(self, x):
                y = x.exp()
                y[..., self.edges[0] : self.edges[1]] *= 2
                return y
    """),
    "a decorator that fails when it is called": ("slice", """
        import functools

        def logged(function):
            @functools.wraps(function)
            def wrapper(*args, **kwargs):
                print(undefined_logger)
                return function(*args, **kwargs)
            return wrapper

        class Unit(nn.Module):
            @logged
            def forward(self, x):
                return x.exp().add_(1)
    """),
    "an import that has a fallback": ("function", """
        try:
            from absent_package import Norm
        except ImportError:
            from torch.nn import LayerNorm as Norm

        class Unit(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.norm = Norm(width)

            def forward(self, x):
                return self.norm(x).exp().add_(x)
    """),
    "weights that another file initialises": ("function", """
        class Fusion(nn.Module):
            def __init__(self):
                super().__init__()
                self.low = nn.Parameter(torch.Tensor(8))
                self.high = nn.Parameter(torch.FloatTensor(8, 8))

            def forward(self, x):
                share = (self.low + self.high).relu()
                share /= 3
                return share * x
    """),
    "a state that the caller hands back": ("function", """
        class Running(nn.Module):
            def forward(self, x, memory=None):
                if memory is None:
                    total = x.new_zeros(x.shape)
                else:
                    total, = memory
                total += x
                return total.sin(), [total]
    """),
    "a backward that writes what it saved": ("function", """
        import absent_kernels

        class Fused(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                result, slope = absent_kernels.run(x)
                ctx.save_for_backward(slope)
                return result

            @staticmethod
            def backward(ctx, gradient):
                (slope,) = ctx.saved_tensors
                slope *= gradient
                return slope
    """),
}  # fmt: skip
FEW = {"examples": 3}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_fix_is_verified_despite(name, shared_worker):
    scope, code = PROGRAMS[name]
    write("model.py", code)
    is_assumed = name == "a backward that writes what it saved"  # The kernel may keep `slope`.
    (finding,) = autofix.apply(settings=FEW, cache=False, unsafe_fixes=is_assumed).findings
    found = finding.verification
    assert (found.status, found.reproduced, found.scope) == ("verified", True, scope), found.reason


def judged(worker, path, *replacements):
    inspection = inspect(Project(str(path.parent)), [str(path)])
    ((hazard, _),) = inspection.claimed
    places = [(path.read_text().index(old), old, new) for old, new in replacements]
    edits = tuple(TextEdit(str(path), at, at + len(old), new) for at, old, new in places)
    verifier = WorkerVerifier(inspection, worker, Budget(examples=3))
    return verifier(hazard, Candidate("clone", "a test's own", edits), []).verification


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("an operand from a missing package", "out += ", "out = out - "),
        ("an operand from a missing package", "out += ", "out = out.detach() + "),
        ("a layer that is wider than what arrives", "y *= 2", "y = y * 3"),
        ("a view that does not fit", "rows *= 2", "rows = rows * 2"),
        ("a backward that writes what it saved", "slope *= gradient", "slope = slope + gradient"),
    ],
)
def test_a_wrong_fix_is_refuted_among_stubs(name, old, new, shared_worker):
    path = write("model.py", PROGRAMS[name][1])
    assert judged(shared_worker, path, (old, new)).status == "refuted"


def test_what_a_skipped_statement_would_read_is_compared(shared_worker):
    path = write("model.py", """
        import absent_package

        def decode_loss(x):
            boxes = x.sigmoid()
            sizes = boxes[:, 2:]
            sizes *= 3
            return absent_package.suppress(boxes)
    """)  # fmt: skip
    assert judged(shared_worker, path, ("sizes *= 3", "sizes = sizes * 3")).status == "refuted"
    assert judged(shared_worker, path, ("sigmoid()", "sigmoid().clone()")).status == "verified"


def test_a_changed_line_in_another_class_is_run_too(shared_worker):
    path = write("model.py", """
        class One(nn.Module):
            def forward(self, x):
                return x.exp().add_(1)

        class Other(nn.Module):
            def forward(self, x):
                return x.sin()
    """)  # fmt: skip
    cure = "add_", "add"
    assert judged(shared_worker, path, cure, ("sin()", "sin().clone()")).status == "verified"
    assert judged(shared_worker, path, cure, ("sin()", "cos()")).status == "refuted"


def test_a_reason_names_the_line_and_what_to_do(shared_worker):
    write("model.py", """
        def gate(x):
            y = x.sigmoid()
            y.add_(1, no_such_option=2)
            return y
    """)  # fmt: skip
    (finding,) = autofix.apply(settings=FEW, cache=False).findings
    assert finding.verification.status == "unverified"
    assert "model.py:7" in finding.verification.reason
    assert "--run" in finding.verification.reason


@pytest.mark.parametrize(("source", "is_applied"), [("x", True), ("absent.rows(x)", False)])
def test_a_stub_does_not_vouch_for_strides(source, is_applied, shared_worker):
    write("model.py", f"""
        import absent

        def forward(x):
            y = torch.zeros(8, 8, 8)
            y += {source}
            y[1:] = y[:-1]
            return y
    """)  # fmt: skip
    (finding,) = autofix.apply(settings=FEW, cache=False).findings
    assert finding.applied == is_applied


@pytest.mark.parametrize(
    ("use", "other", "is_applied"),
    [
        ("torch.mul(self.fc(x), gain)", 0.5, False),
        ("torch.lerp(self.fc(x), x, gain)", 0.5, False),
        ("self.hidden(gain), self.fc(x) * gain", None, True),
    ],
    ids=["a factor", "a weight", "the call needs a tensor"],
)
def test_a_generated_argument_does_not_vouch_for_a_clone(use, other, is_applied, shared_worker):
    path = write("model.py", f"""
        class Gate(nn.Module):
            def __init__(self):
                super().__init__()
                self.fc, self.hidden = nn.Linear(8, 8), getattr(nn, "raeniL"[::-1])(8, 8)

            def forward(self, x, gain):
                y = {use}
                if torch.is_tensor(gain):
                    gain.mul_(0.5)
                return y
    """)  # fmt: skip
    (finding,) = autofix.apply(settings=FEW, cache=False).findings
    x = torch.ones(2, 2, 8)
    run_program(path)["Gate"]()(x, other or x.clone())
    assert (finding.verification.status, finding.applied) == ("verified", is_applied)


@pytest.mark.parametrize("body", ["self.kept = h\n    return h.roll(1, 0)", "return h.sin()"])
def test_a_script_that_loads_the_code_by_name_supplies_the_real_layer(body, shared_worker):
    write("blocks.py", """
        class Block(nn.Module):
            def __init__(self, mixer):
                super().__init__()
                self.fc, self.mixer = nn.Linear(4, 4), mixer

            def forward(self, x):
                h = torch.relu(self.fc(x))
                mixed = self.mixer(h)
                h += mixed
                return h
    """)  # fmt: skip
    write("main.py", f"""\
import importlib, os
class Mixer(nn.Module):
  kept = 0
  def forward(self, h):
    {body}
mixer, name = Mixer(), os.environ.get("NO_SUCH_BLOCK", "blocks.Block").split(".")
block = getattr(importlib.import_module(name[0]), name[1])(mixer)
(block(torch.randn(5, 4)) + mixer.kept).pow(2).mean().backward()
result = block.fc.weight.grad
""")  # fmt: skip
    meant = run_with_snapshots()["result"]
    (finding,) = autofix.apply(settings=FEW, cache=False).findings
    assert (finding.applied, finding.verification.status) == (True, "verified")
    torch.testing.assert_close(run_program()["result"], meant)
