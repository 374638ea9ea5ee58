"""A backward pass through a freed graph: when it is reported, and how each repair trains."""

from unittest.mock import patch

import pytest
import torch
from loop_runs import PRELUDE, findings_in, repairs_of, trained
from support import FIXTURES

import autofix

PROGRAMS = sorted((FIXTURES / "second_pass").glob("*.py"))
START = f"""{PRELUDE}\
net, head = mlp(3, 3), mlp(3, 1)
opt = torch.optim.SGD([*net.parameters(), *head.parameters()], lr=0.1)
x, w = torch.randn(4, 3), torch.randn(3, requires_grad=True)
"""


def raises(text):
    try:
        trained(text)
    except RuntimeError as error:
        assert "a second time" in str(error)
        return True
    return False


def retaining():
    """Every pass keeps its graph, and gets each tensor as it was saved."""
    backward = torch.autograd.backward

    def retained(tensors, gradients, retain_graph, *rest, **options):
        backward(tensors, gradients, True, *rest, **options)

    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t)
    return patch.object(torch.autograd, "backward", retained), hooks


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_a_program_gets_its_repairs_and_each_runs(path, project):
    text = path.read_text()
    assert raises(text)
    repairs = repairs_of(project, text)
    assert list(repairs) == text.partition("\n")[0][2:].split(", ")
    meant = text.replace("sum(), x)", "sum(), x, retain_graph=True)")
    for strategy, after in repairs.items():
        weights = trained(after)
        if strategy in ("detach-input", "one-pass", "retain-graph"):
            torch.testing.assert_close(weights, trained(meant, *retaining()))


@pytest.mark.parametrize(
    "shared",
    "w+1|w*2|w/2|-w|w.sum()|w[0]|w.view(-1)|w.clone()|torch.cat([w,w])|w.relu()|w.max()|w*w|"
    "w.clone().sin_()|torch.nn.functional.l1_loss(w,x[0])|w.clone().add_(2)|"
    "w.clone().mul_(2)|torch.nn.functional.dropout(w)|w.masked_fill(w>0,0)|net(x)".split("|"),
)
def test_only_a_part_that_saves_something_is_freed(shared, project):
    text = f"{START}y = {shared}\ny.sum().backward()\ny.mean().backward()\n"
    assert [each.severity for each in findings_in(project, text)] == ["error"] * raises(text)


CORRECT = {
    "a flag that is computed": """
y = net(x)
for i in range(len(x)):
    y[i].sum().backward(retain_graph=i < len(x) - 1)
""",
    "options from a dict": """
y, options = net(x), eval("{'retain_graph': True}")
y.sum().backward(**options)
y.mean().backward()
""",
    "one pass for a list": """
y = net(x)
torch.autograd.backward([y.sum(), y.mean()])
""",
    "passes that are confined": """
y = net(x)
loss = head(y).sum()
(gradient,) = torch.autograd.grad(loss, y)
y.backward(gradient)
""",
    "tests that exclude each other": """
for row in x:
    y = net(row)
    if row.sum() > 0:
        y.sum().backward()
    if row.sum() <= 0:
        y.mean().backward()
""",
    "a pass in the last round": """
loss, last = 0, len(x) - 1
for i, row in enumerate(x):
    loss = loss + net(row).sum()
    if i == last:
        loss.backward()
""",
    "a window that is cut elsewhere": """
for i, row in enumerate(x):
    if i % 2 == 0:
        loss = 0
    loss = loss + net(row).sum()
    if (i + 1) % 2 == 0:
        loss.backward()
""",
    "unresolved code that detaches": """
cut, state = eval("torch.detach"), x[0]
for row in x:
    state = net(cut(state) + row)
    state.sum().backward()
""",
    "one loss of a list in each round": """
losses = [net(row).sum() for row in x]
for i in range(len(losses)):
    losses[i].backward()
""",
    "two results of an unresolved model": """
model = eval("nn.Linear(3, 3)")
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model.forward = eval("lambda x: (model.weight.exp().sum(), model.bias.exp().sum())")
loss, penalty = model(x)
loss.backward()
penalty.backward()
optimizer.step()
""",
    "a package that resets the model": """
class Neuron(nn.Module):
    charge = 0.0
    def forward(self, x):
        self.charge = self.charge * 0.5 + x
        return self.charge
spiking = nn.Sequential(net, Neuron())
reset_net = eval("lambda model: setattr(model[1], 'charge', 0.0)")
for row in x:
    spiking(row).sum().backward()
    reset_net(spiking)
""",
    "a frozen network before the loop": """
net.requires_grad_(False)
y = net(x)
for _ in range(3):
    head(y).sum().backward()
""",
}


@pytest.mark.parametrize("name", CORRECT)
def test_correct_code_is_left_alone(name, project):
    assert not raises(START + CORRECT[name])
    assert not findings_in(project, START + CORRECT[name])


def test_a_graph_is_not_retained_across_a_step_that_autograd_would_not_notice(project):
    text = f"""{PRELUDE}\
first = nn.Linear(3, 3)
opt = torch.optim.SGD(first.parameters(), lr=0.1)
y = first(torch.randn(4, 3))
for _ in range(3):
    opt.zero_grad()
    y.pow(2).sum().backward()
    opt.step()
"""
    assert not raises(text.replace("backward()", "backward(retain_graph=True)"))
    assert list(repairs_of(project, text)) == ["recompute"]


def test_a_score_that_trains_the_first_network_is_not_detached(project):
    text = f"""{START}\
opt = torch.optim.SGD(head.parameters(), lr=0.1)
other = torch.optim.SGD(net.parameters(), lr=0.1)
for row in x:
    score = head(net(row)).sum()
    opt.zero_grad()
    (score - head(row).sum()).backward()
    opt.step()
    other.zero_grad()
    (-score).backward()
    other.step()
"""
    assert list(repairs_of(project, text)) == ["reorder", "recompute"]


def test_both_passes_and_the_tensor_are_named_and_the_repair_is_verified(project, shared_worker):
    text = (FIXTURES / "second_pass/dcgan_without_detach.py").read_text()
    (project / "train.py").write_text(text)
    (finding,) = autofix.apply(unsafe_fixes=True, cache=False).findings
    lines = [text.split("\n")[each.line - 1].strip() for each in (finding, *finding.related)]
    assert lines == ["errG.backward()", "fake = netG(noise)", "errD_fake.backward()"]
    assert finding.verification.status == "verified"
