"""Each statement is run, and is reported if and only if PyTorch refuses it."""

import re

import pytest
import torch
from support import findings, run_program, write

import autofix

ERRORS = {
    "AF203": "more than one element of the written-to tensor",
    "AF204": "some elements of the input tensor and the written-to tensor",
    "AF205": "Inplace update to inference tensor",
    "AF206": "Inference tensors cannot be saved",
    "AF207": "created in no_grad mode and is being modified",
}
START = """\
w = torch.rand(3, 4, requires_grad=True)
h, m, y = torch.rand(6), torch.rand(4, 4), w * 2
e = torch.rand(1, 4).expand(3, -1)
with torch.inference_mode():
    i = torch.rand(3, 4)
with torch.no_grad():
    v, plain, cut, same = y[0], m[0], y[0].detach(), y.contiguous()
"""
STATEMENTS = """
    e += 1 | e.mul_(2) | e.zero_() | e.fill_(1) | e[0] = 1 | e[0] += 1 | e[:, 0] = 1 | e[:, 0] += 1
    e[e > 0.5] = 0 | e.masked_fill_(e > 0.5, 0) | F.relu(e, True) | e.t().add_(1) | e.unsqueeze_(0)
    e.reshape(-1).add_(1) | e.clone().add_(1) | e.contiguous().add_(1) | e.detach().add_(1)
    e.double().add_(1) | h.expand(1, -1).add_(1) | h.broadcast_to((2, 6)).add_(1)
    h[1:] = h[:-1] | h[:-2] += h[2:] | h[:3] = h[3:] | h[1:].copy_(h[:-1]) | h += h | h -= h[0]
    h[:3] = h[4] | h[1:] = h[:-1] * 2 | m[1:, :] = m[:-1, :] | m[:, 1:] = m[:, :-1] | m[1] = m[0]
    m[0, 1:] = m[0, :-1] | m[1, 1:] = m[0, :-1] | m += m.t() | m += m.T | m -= m[:, :1]
    m[1:] -= m[0] | h.data[1:] = h.data[:-1] | m += m[None][0]
    s = h[::2]; s[1:] += s[:-1] | torch.zeros(3, 4).expand(3, 4).add_(1)
    s = torch.sparse_coo_tensor([[0], [1]], [1.0], (2, 2), check_invariants=True); s += s.t()
    torch.meshgrid(torch.ones(1), torch.ones(1), indexing="ij")[0].add_(1)
    i += 1 | i[0] = 1 | i.view(-1).add_(1) | i.detach().add_(1) | i.data.add_(1) | (i * 2).add_(1)
    i * w | i + w | i.detach() * w | i.clone() * w | nn.Linear(4, 2)(i) | F.mse_loss(w, i)
    nn.Linear(4, 2).requires_grad_(False)(i) | torch.cat([i, w]) | torch.from_numpy(i.numpy()) * w
    v += 1 | v[0] = 1 | v.detach().add_(1) | plain += 1 | plain += w[0] | cut += 1 | same += 1
"""


@pytest.mark.filterwarnings("ignore:Use of .* on expanded tensors")
@pytest.mark.parametrize("statement", [e.strip() for e in re.split("[|\n]", STATEMENTS.strip())])
def test_a_statement_is_reported_as_it_fails(statement):
    write("main.py", f"{START}{statement}\nw.sum().backward()\n")
    try:
        run_program()
        expected = []
    except RuntimeError as error:
        expected = [code for code, words in ERRORS.items() if words in str(error)]
        assert expected
    assert [each.code for each in findings()] == expected


def test_a_decorator_that_makes_inference_tensors_becomes_no_grad():
    path = write("main.py", """
        @torch.inference_mode()
        def encode(x):
            return x.tanh()

        nn.Linear(4, 2)(encode(torch.rand(3, 4))).sum().backward()
    """)  # fmt: skip
    autofix.apply(verify=False, unsafe_fixes=True)
    assert "@torch.no_grad()" in path.read_text()
    run_program()


def test_each_grid_of_a_meshgrid_is_repaired():
    write("main.py", """
        ys, xs = torch.meshgrid(torch.arange(2.0), torch.arange(2.0), indexing="ij")
        xs += 1
        ys += 2
        result = xs * ys
    """)  # fmt: skip
    autofix.apply(verify=False)
    assert run_program()["result"].tolist() == [[2, 4], [3, 6]]


def test_a_shift_of_a_tensor_that_may_be_strided_gets_no_default_patch():
    write("main.py", """
        x = torch.relu(eval("torch.rand(4, 3).t()"))
        x[1:] += x[:-1]
    """)  # fmt: skip
    run_program()
    (finding,) = autofix.apply(verify=False).findings
    assert finding.severity == "warning" and not finding.applied


RUN_TODAY = {
    "fortran": "import numpy as np\nx = torch.from_numpy(np.asfortranarray(np.ones((4, 3))))",
    "channels": "x = torch.ones(1, 4, 2, 2).contiguous(memory_format=torch.channels_last)[0]",
    "in a function": "def make():\n    x = torch.linalg.inv(torch.eye(4) + 0.1)\n"
    "    x[1:] += x[:-1]\n    return x\nx = make()",
    "recurrent": "x = nn.GRU(2, 2, batch_first=True)(torch.ones(4, 3, 2))[0].detach()",
}


@pytest.mark.parametrize("name", RUN_TODAY)
def test_a_shift_that_runs_today_is_left_as_it_is(name, shared_worker):
    write("main.py", f"{RUN_TODAY[name]}\nx[1:] += x[:-1]\nprint(x)\n")
    run_program()
    assert not autofix.apply().patch


@pytest.mark.parametrize("test", ["f.is_inference()", "not torch.is_inference_mode_enabled()"])
def test_inference_mode_stays_where_the_code_asks_about_it(test, shared_worker):
    write("main.py", f"""
        with torch.inference_mode():
            f = kept = torch.ones(3) * 2
        if not ({test}):
            f += 1
        print(kept)
    """)  # fmt: skip
    run_program()
    assert not autofix.apply().patch


def test_inference_mode_stays_where_no_grad_would_raise():
    write("main.py", """
        with torch.inference_mode():
            total = torch.zeros(3)
        with torch.inference_mode():
            total += 1
            features = kept = total * 2
        features /= 2
        print(kept)
    """)  # fmt: skip
    (finding,) = autofix.apply(verify=False).findings
    assert not finding.applied


def test_a_rearranged_chunk_may_still_be_a_view():
    write("main.py", """
        from einops import rearrange
        q, k = nn.Conv2d(3, 8, 1)(torch.rand(2, 3, 3, 3)).chunk(2, dim=1)
        q = rearrange(q, "n c row col -> n (row col) c")
        q *= 0.5
        q.sum().backward()
    """)  # fmt: skip
    with pytest.raises(RuntimeError, match="is a view"):
        run_program()
    assert autofix.apply(verify=False, unsafe_fixes=True).patch
    run_program()


def test_an_expanded_tensor_that_another_name_holds_gets_no_default_patch():
    write("main.py", """
        tokens = alias = torch.zeros(1, 4).expand(3, -1)
        tokens += torch.rand(3, 4)
        print(alias)
    """)  # fmt: skip
    assert not autofix.apply(verify=False).patch


def test_an_expanded_attribute_is_copied_on_request():
    write("main.py", """
        class Cell(nn.Module):
            def forward(self, x):
                self.seed = torch.zeros(1, 2)
                self.state = self.seed.expand(len(x), -1)
                self.state += x
                return self.seed + self.state

        result = Cell()(torch.ones(3, 2))
    """)  # fmt: skip
    (finding,) = autofix.apply(verify=False, unsafe_fixes=True).findings
    assert finding.fix.strategy == "clone-expanded" and not finding.fix.safe
    assert run_program()["result"].tolist() == [[1, 1]] * 3


@pytest.mark.parametrize("statement", ["e += w", "h[1:] = h[:-1]", "i *= 2", "i * w", "v += 1"])
def test_a_run_shows_the_refusal_where_reading_cannot(statement):
    names = {}
    exec(f"import torch\n{START}", names)
    path = write("main.py", f"def fail(e, h, i, v, w):\n    {statement}\n")
    with pytest.raises(RuntimeError) as error, autofix.watch() as watched:
        run_program(path)["fail"](*(names[each] for each in "ehivw"))
    (finding,) = watched.findings
    assert ERRORS[finding.code] in str(error.value) and finding.line == 5


def test_a_run_names_the_pass_that_freed_the_graph():
    path = write("main.py", """
        def fail(shared, other):
            shared.sum().backward()
            other.sum().backward()
            shared.mean().backward()
    """)  # fmt: skip
    with pytest.raises(RuntimeError, match="second time"), autofix.watch() as watched:
        run_program(path)["fail"](*(torch.rand(2, requires_grad=True).exp() for _ in "ab"))
    (finding,) = watched.findings
    passes = [each.line for each in finding.related if each.role == "backward"]
    assert (finding.code, finding.line, passes) == ("AF304", 8, [6])
