"""Offer repairs for a program, and hold them against real training."""

import contextlib
import re
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import autofix
from autofix.source.edits import TextEdit, edited
from autofix.source.file import SourceFile

PRELUDE = """\
import torch
from torch import nn


def mlp(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 4), nn.Tanh(), nn.Linear(4, outputs))


"""


def findings_in(folder, text):
    path = folder / "train.py"
    path.write_bytes(text.encode())
    report = autofix.check(path, cache=False, jobs=1)
    assert not report.errors
    return report.findings


def repairs_of(folder, text):
    """The repaired program, by strategy. All findings of one loop share their repairs."""
    source, found = SourceFile("", text), {}
    for finding in findings_in(folder, text):
        for fix in filter(None, (finding.fix, *finding.alternatives)):
            spans = ((e.line, e.column, e.end_line, e.end_column, e.text) for e in fix.edits)
            edits = [
                TextEdit("", source.offset(*s[:2]), source.offset(*s[2:4]), s[4]) for s in spans
            ]
            repaired = edited(text, edits)
            assert found.setdefault(fix.strategy, repaired) == repaired
    return found


def trained(text, *contexts):
    """The weights of every linear or recurrent layer, once the program has run."""
    weights, register = [], torch.nn.Module.register_parameter

    def noting(module, name, weight):
        weights.extend([] if weight is None else [weight])
        register(module, name, weight)

    torch.manual_seed(0)
    with contextlib.ExitStack() as stack:
        for each in (patch.object(torch.nn.Module, "register_parameter", noting), *contexts):
            stack.enter_context(each)
        exec(text, {"__name__": "__main__"})
    return torch.cat([each.detach().flatten() for each in weights])


def snapshots():
    """Backward gets each saved tensor as it was when saved, so a broken loop runs."""
    return torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t)


class _SameNoise(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten.randn.default:
            torch.default_generator.manual_seed(0)
        return operation(*args, **(kwargs or {}))


def gradients_at_rest(text):
    """What each SGD optimizer is handed if no step moves a weight, so that order cannot matter."""
    handed = {}

    def step(optimizer):
        weights = [each for group in optimizer.param_groups for each in group["params"]]
        gradients = [w.new_zeros(w.shape) if w.grad is None else w.grad for w in weights]
        key = weights[0].detach().sum().item()
        handed.setdefault(key, []).extend(each.flatten().clone() for each in gradients)

    # An optimizer of the program's own is swapped for one that can be held still.
    text = re.sub(r"(?<!class )\b(Descent|Signs)\(", "torch.optim.SGD(", text)
    trained(text, snapshots(), _SameNoise(), patch.object(torch.optim.SGD, "step", step))
    return torch.cat([each for key in sorted(handed) for each in handed[key]])


def is_broken(text):
    try:
        trained(text)
    except RuntimeError as error:
        if "modified by an inplace operation" not in str(error):
            raise
        return True
    return False


def assert_sound(strategy, before, after):
    weights = trained(after)
    if strategy == "reorder":
        torch.testing.assert_close(weights, trained(before, snapshots()))
    elif strategy == "recompute":
        torch.testing.assert_close(gradients_at_rest(after), gradients_at_rest(before))
    else:
        torch.testing.assert_close(weights, trained(before.replace("# meant: ", "")))
