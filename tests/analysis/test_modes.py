"""Evaluation mode, frozen weights, autocast and devices, held against what torch does."""

import pytest
import torch
from support import findings, run_program, write

DROPOUT = "net = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Dropout(0.5, inplace=True))\n"
PASS = "net(torch.randn(2, 3)).sum().backward()\n"
RESIDUAL = """
norm, fc = nn.LayerNorm(3), nn.Linear(3, 3)
with torch.autocast("cpu", enabled={}):
    h = {}(torch.randn(2, 3))
    h += fc(h)
h.sum().backward()
"""
SAVED = "y = torch.randn(3, requires_grad=True).sigmoid()\n"
PROGRAMS = {
    "evaluation": DROPOUT + "net.eval()\n" + PASS,
    "training again": DROPOUT + "net.eval()\nnet.train()\n" + PASS,
    "one layer in evaluation": DROPOUT + "net[2].eval()\n" + PASS,
    "another layer in evaluation": DROPOUT + "net[0].eval()\n" + PASS,
    "autocast copies a float32 input": RESIDUAL.format(True, "norm"),
    "autocast that is off": RESIDUAL.format(False, "norm"),
    "cpu() on the CPU": SAVED + "y.detach().cpu().mul_(255)\ny.sum().backward()\n",
    "a hook that copies": "with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda t: t):"
    f"\n    {SAVED}y += 1\ny.sum().backward()\n",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_error_exactly_where_torch_raises(name):
    write("main.py", PROGRAMS[name])
    try:
        run_program()
        expected = []
    except RuntimeError as error:
        assert "inplace operation" in str(error)
        expected = ["error"]
    assert [each.severity for each in findings()] == expected


def test_a_tensor_that_autocast_has_cast_is_saved_itself():
    write("main.py", RESIDUAL.format(True, "fc"))
    with pytest.raises(RuntimeError, match="inplace operation"):
        run_program()
    assert [each.severity for each in findings()] == ["error"]


@pytest.mark.parametrize("move", ["cuda()", "to('cuda:0')", "to(torch.device('cuda'))"])
def test_a_leaf_that_was_moved_is_no_leaf(move):
    write("main.py", f"d = torch.zeros(4, requires_grad=True).{move}\nd += 1\nd.sum().backward()")
    assert not findings()


def test_a_metric_that_binarises_its_scores_is_not_backpropagated():
    write("metrics.py", """
        def overlap(logits, truth):
            scores = logits.sigmoid()
            scores[scores > 0.5] = 1
            scores[scores <= 0.5] = 0
            return (scores * truth).sum()
    """)  # fmt: skip
    assert not findings()


def test_a_test_with_plain_data_does_not_silence_a_function():
    write("geometry.py", "def unit(v):\n    v = torch.exp(v)\n    v /= 2\n    return v\n")
    write(
        "test_geometry.py", "from geometry import unit\ndef test_it():\n    unit(torch.ones(2))\n"
    )
    assert [each.path for each in findings()] == ["geometry.py"]


def test_a_subclass_shows_what_an_abstract_method_returns():
    write("model.py", """
        class Masked(nn.Module):
            def encode(self, x):
                raise NotImplementedError

            def forward(self, x, padding):
                states = self.encode(x)
                states.masked_fill_(padding, 0)
                return states

        class Squashed(Masked):
            def encode(self, x):
                return torch.tanh(x)
    """)  # fmt: skip
    with pytest.raises(RuntimeError, match="inplace operation"):
        model = run_program("model.py")["Squashed"]()
        model(torch.ones(2, requires_grad=True), torch.tensor([True, False])).sum().backward()
    assert [each.line for each in findings()] == [11]
