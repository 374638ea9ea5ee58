"""Each piece of evidence tells a cause from a write that is like it in all else."""

import pytest
import torch
from support import line_of, run_program, run_with_snapshots, write
from torch import nn

import autofix
from autofix.tracebacks import nodes

CAUSE = """
    def scale(x, w):
        y = x * w
        x += 1  # cause
        return y
"""
RUN = """
    from model import scale
    w = torch.ones(4, requires_grad=True)
    scale(w * torch.ones(2, 4), w).sum().backward()
"""
LOOKALIKES = {
    "another rank": """
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.conv = nn.Conv2d(4, 4, 1)
            def forward(self, x):
                x += self.conv(x)
                return x
    """,
    "an array": """
        import numpy as np
        def noisy(image, gain):
            image += image * gain
            return np.random.poisson(image)
    """,
    "a list": """
        def grow(found, copies):
            found += found * copies
            found.append(None)
    """,
    "a helper of inference": """
        def _shift(x, w):
            y = x * w
            x += 1
            return y
        def predict(x, w):
            return _shift(x, w)
    """,
}


def error_of(code):
    write("main.py", code)
    with pytest.raises(RuntimeError) as caught:
        run_program()
    return caught.value


def explaining(report):
    return [line_of(each) for each in report.findings if each.explains]


@pytest.mark.parametrize("lookalike", LOOKALIKES)
def test_the_message_alone_passes_over(lookalike):
    write("model.py", CAUSE)
    write("other.py", LOOKALIKES[lookalike])
    message = f"RuntimeError: {error_of(RUN)}"
    assert explaining(autofix.check(traceback=message)) == ["x += 1  # cause"]


def test_a_retained_graph_points_to_the_step_and_not_to_the_checkpoint():
    code = """
        net, kept = nn.Linear(4, 4), eval("[torch.ones(2, 4)]")
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        data = net(torch.ones(2, 4)).detach().requires_grad_()
        net.load_state_dict(net.state_dict())
        advance = eval("lambda x: kept.append(net(kept[-1] * x)) or kept[-1]")
        for _ in range(2):
            advance(data).sum().backward(retain_graph=True)
            optimizer.step()
    """
    assert explaining(autofix.check(traceback=error_of(code))) == ["optimizer.step()"]


def test_a_large_project_is_read_only_near_the_frames(monkeypatch):
    write("model.py", CAUSE)
    write("other.py", "y = torch.ones(2, requires_grad=True).exp()\ny += 1\ny.sum().backward()")
    error = error_of(RUN)
    cause, other = autofix.check(traceback=error).findings
    assert cause.explains and cause.fix and not other.fix
    monkeypatch.setattr("autofix.pipeline.explanation.READ_WHOLE_BYTES", 0)
    report = autofix.check(traceback=error)
    assert report.findings == (cause,) and "1 file" in report.notes[-1]


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(2, 2, 1),
        nn.ConvTranspose2d(2, 2, 1),
        nn.BatchNorm2d(2),
        nn.GroupNorm(1, 2),
        nn.LayerNorm(2),
        nn.MaxPool2d(1),
        nn.Linear(2, 2),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_a_layer_names_its_node(layer):
    shape = (2, 2) if isinstance(layer, nn.Linear) else (2, 2, 2, 2)
    result = layer(torch.rand(shape, requires_grad=True))
    assert nodes.is_of(result.grad_fn.name(), type(layer).__name__)


def test_a_variable_that_was_a_list_may_be_a_tensor_by_now():
    body = """
        def scale(x, w):
            rows = []
            rows.append(x)
            rows = eval("torch.cat")(rows).relu()
            rows[rows > 9] = 0  # cause
            return rows
    """
    write("model.py", body)
    report = autofix.check(traceback=f"RuntimeError: {error_of(RUN)}")
    assert explaining(report) == ["rows[rows > 9] = 0  # cause"]


def test_a_write_in_an_override_is_fixed_where_the_base_class_makes_the_tensor():
    code = """
        class Base:
            def __call__(self, x):
                h = eval("torch.sigmoid")(x)
                self.adjust(rows=h)
                return h
            def adjust(self, rows):
                raise NotImplementedError
        class Halving(Base):
            def adjust(self, rows):
                rows[:, :2] /= 2
        w = torch.ones(2, 4, requires_grad=True)
        eval("Halving")()(w).sum().backward()
    """
    error, meant = error_of(code), run_with_snapshots()["w"].grad
    (finding,) = autofix.apply(traceback=error, verify=False, unsafe_fixes=True).findings
    assert finding.applied and torch.equal(run_program()["w"].grad, meant)


def test_the_rows_of_an_unknown_tensor_are_taken_by_index():
    code = """
        w = torch.ones(2, 4, requires_grad=True)
        rows = eval("w * 2")
        for row in rows:
            row[0] = 0
        rows.sum().backward()
    """
    (finding,) = autofix.apply(traceback=error_of(code), verify=False).findings
    assert finding.applied and run_program()["w"].grad.tolist() == [[0, 2, 2, 2]] * 2


@pytest.mark.parametrize(
    "earlier",
    [
        "z = eval('torch.exp')(w)\nz *= 2",
        "act = eval('torch.exp')\nz = act(w)\nz *= 2",
        "z = w.exp()\nz *= 2",
        "def scaled(x):\n    z = x.exp()\n    z *= 2\n    return z\nscaled(w)",
    ],
)
def test_a_write_that_the_loss_does_not_depend_on_is_only_a_suspect(earlier):
    hidden = "v = w.exp()\nexec('v.zero' + '_()')\nv.sum().backward()"
    error = error_of(f"w = torch.ones(2, requires_grad=True)\n{earlier}\n{hidden}")
    report = autofix.check(traceback=error)
    assert [line_of(each) for each in report.findings if each.suspect] == ["z *= 2"]
    assert not report.explained


def test_comments_do_not_choose_the_files_to_search(monkeypatch):
    code = "def f(x, g):\n    h = g(x)\n    h += 1  # {}\n    return h\n"
    broken = "h = torch.ones(2, requires_grad=True).relu(); h += 1; h.sum().backward()"
    error = f"RuntimeError: {error_of(broken)}"
    write("main.py", "")
    monkeypatch.setattr("autofix.tracebacks.search.reach.SEARCHED_BYTES", 130)
    for comments in [("", "x += 1; " * 3), ("x += 1; " * 3, "")]:
        for name, comment in zip("ab", comments, strict=True):
            write(f"{name}.py", code.format(comment))
        found = autofix.check(traceback=error).findings
        assert [each.path for each in found if each.suspect or each.explains] == ["a.py"]
