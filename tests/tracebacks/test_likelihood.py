"""The error picks its own write among lookalikes, and its fix keeps what the program computes."""

import shutil
from pathlib import Path
from traceback import format_exception

import pytest
import torch
import torch.nn.functional as F
from support import FIXTURES, line_of, run_program, run_with_snapshots, write

import autofix
from autofix.tracebacks import nodes

MISLEADING = sorted((FIXTURES / "tracebacks/misleading").iterdir())
HIDDEN = "import os\nact = getattr(nn, open(os.devnull).read() + 'ReLU')({})\n"
HIDDEN += "fc = nn.Linear(4, 4)\nh = fc(torch.randn(2, 4))\n"


def error_of(path="main.py"):
    # Both switches are put back on the way out, whatever the program sets them to.
    anomalies, gradients = torch.autograd.set_detect_anomaly(False), torch.enable_grad()
    with anomalies, gradients, pytest.raises(Exception) as caught:
        run_program(path)
    return caught.value


@pytest.mark.parametrize("folder", MISLEADING, ids=lambda folder: folder.name)
def test_lookalikes_are_passed_over(folder, project, recwarn):
    shutil.copytree(folder, project, dirs_exist_ok=True)
    error = error_of()
    report = autofix.check(traceback=error, cache=False)
    if recwarn and "Error detected" in str(recwarn[-1].message):
        assert sum(each.explains for each in report.findings) == 2
        log = "\n".join([str(recwarn[-1].message), *format_exception(error)])
        report = autofix.check(traceback=log, cache=False)
    lines = (line for path in project.rglob("*.py") for line in path.read_text().splitlines())
    causes = [line.strip() for line in lines if line.endswith("# cause")]
    assert [line_of(each) for each in report.findings if each.explains] == causes


@pytest.mark.parametrize(
    ("flag", "body"),
    [
        ("", "y = act(h)\nflat = y.view(-1)\ny += 1\nout = flat * 2"),
        ("", "y = act(h)\ny[:, 0] = 5\nout = y"),
        ("", "net = nn.Sequential(fc, act, nn.Dropout(0.5, inplace=True))\nout = net(h)"),
        ("True", "y = act(h)\ny += 1\nout = y + h"),
    ],
)
def test_the_fix_of_a_suspect_keeps_every_write_that_is_needed(flag, body):
    path = write("main.py", f"{HIDDEN.format(flag)}{body}\nout.sum().backward()\n")
    before, meant = path.read_text(), run_with_snapshots()
    assert not autofix.check().findings
    (finding,) = autofix.apply(traceback=error_of(), verify=False).findings
    assert finding.explains
    if flag and not finding.applied:  # The layer returns its argument, which is read afterwards.
        assert path.read_text() == before
        return
    after = run_program()
    assert torch.equal(after["out"], meant["out"])
    assert torch.equal(after["fc"].weight.grad, meant["fc"].weight.grad)


def test_a_list_from_unknown_code_is_no_suspect():
    body = "parts = getattr(torch, open(os.devnull).read() + 'atleast_2d')([h, h])\n"
    body += "parts = getattr(os, 'x', list)(parts)\nparts[0] = parts[0] * 2\n"
    body += "y = act(parts[0])\nexec('y.add_(1)')\ny.sum().backward()\n"
    write("main.py", HIDDEN.format("") + body)
    assert not autofix.check(traceback=error_of()).findings


def test_a_traceback_from_other_code_says_so():
    write("main.py", "y = torch.ones(2, requires_grad=True).exp()\ny += 1\ny.sum().backward()\n")

    log = "".join(format_exception(error_of())[-5:])
    Path("main.py").rename("other.py")
    write("other.py", "z = torch.ones(2, requires_grad=True).exp()\nz += 1\nz.mean().backward()\n")
    report = autofix.check(traceback=log)
    assert not report.explained and "no frame of the traceback" in report.notes[0]


@pytest.mark.parametrize("name", sorted(nodes.RESULT_SAVERS))
def test_a_result_saver_names_its_node(name):
    function = getattr(torch, name.replace("logsoftmax", "log_softmax"))
    along = (0,) if "max" in name or "sum" in name else ()
    y = function(torch.rand(2, 2, requires_grad=True), *along)
    y.add_(1)
    with pytest.raises(RuntimeError, match=r"output 0 of (\w+),") as caught:
        y.sum().backward()
    assert nodes.key(str(caught.value).split(" of ")[2].partition(",")[0]) == name


@pytest.mark.parametrize(
    ("operation", "write_to"),
    [
        ("__iadd__", lambda x: x.__iadd__(1)),
        ("__itruediv__", lambda x: x.__itruediv__(2)),
        ("__setitem__", lambda x: x.__setitem__(0, 1)),
        ("__setitem__", lambda x: x.__setitem__(x > 0, 1)),
        ("masked_fill_", lambda x: x.masked_fill_(x > 0, 1)),
        ("clip_", lambda x: x.clip_(0, 1)),
        ("Dropout2d", lambda x: F.dropout2d(x, inplace=True)),
        ("ReLU6", lambda x: F.relu6(x, inplace=True)),
        ("LeakyReLU", lambda x: F.leaky_relu(x, inplace=True)),
    ],
)
def test_a_write_names_its_node(operation, write_to):
    x = torch.rand(1, 2, 2, 2, requires_grad=True) * 2
    write_to(x)
    assert nodes.key(x.grad_fn.name()) in nodes.keys_of(operation)


@pytest.mark.parametrize(
    ("returned", "taken", "cause"),
    [
        ("{'p': h.tanh()}", "y = hidden(h)['p']", "y[:, 0] = 0"),
        ("argparse.Namespace(p=h.tanh())", "y = hidden(h).p", "y /= 3"),
        ("[h.tanh(), h * 2]", "parts = hidden(h)\ny = parts[0] * 1", "parts[0] += parts[1]"),
        ("(h.tanh(), None)", "y, _ = hidden(h)", "y *= 2"),
        ("h[ids]", "y = hidden(h, ids)", "ids[ids == 0] = 1"),
    ],
)
def test_a_part_of_an_unknown_result_and_its_indices_are_suspects(returned, taken, cause):
    start = f'import argparse\nhidden = eval("lambda h, ids=None: {returned}")\n'
    start += "ids, h = torch.tensor([0, 1]), nn.Linear(4, 4)(torch.randn(2, 4))\n"
    write("main.py", f"{start}{taken}\n{cause}\n({'parts[0]' if 'parts' in taken else 'y'})"
          ".sum().backward()\n")  # fmt: skip
    meant = run_with_snapshots()["y"]
    (finding,) = autofix.apply(traceback=error_of(), verify=False, unsafe_fixes=True).findings
    assert finding.explains and finding.applied == (cause not in ("y /= 3", "parts[0] += parts[1]"))
    if finding.applied:
        assert finding.fix.assumption and not finding.fix.safe
        assert torch.equal(run_program()["y"], meant)
    else:
        assert line_of(finding) == cause


def test_a_call_that_returns_the_source_of_its_argument_makes_no_cycle():
    code = """
        class Holder:
            def __init__(self, held):
                self.held = held
            def __call__(self, ignored):
                return self.held
        act = eval("lambda x: x.relu()")
        y = nn.Sequential(nn.Linear(4, 4), eval("nn.ReLU( )"))(torch.ones(2, 4))
        Holder(y)(act(y))
        y += 1
        y.sum().backward()
    """
    write("main.py", code)
    report = autofix.check(traceback=error_of())
    assert [line_of(each) for each in report.findings if each.explains] == ["y += 1"]


def test_a_copy_at_the_save_covers_every_save():
    code = """
        net = eval("nn.Linear(2, 2)")
        scale = torch.ones(2, requires_grad=True)
        z = torch.randn(3, 4)
        a, b = z[:, :2], z[:, 2:]
        z[:, 2:] = b * scale * net(a)
        (z.sum() + b.sum()).backward()
    """
    write("main.py", code)
    meant = run_with_snapshots()["net"].weight.grad
    (finding,) = autofix.apply(traceback=error_of(), verify=False, unsafe_fixes=True).findings
    assert finding.applied and torch.equal(run_program()["net"].weight.grad, meant)
