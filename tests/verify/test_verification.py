"""`verified` has to mean something: wrong fixes are refuted, and nothing else runs."""

import socket
from pathlib import Path

import pytest
from support import run_program, write

import autofix
from autofix.config.budget import Budget
from autofix.fixing.candidate import Candidate
from autofix.fixing.finder import FixFinder
from autofix.pipeline.inspection import inspect
from autofix.pipeline.verifier import WorkerVerifier
from autofix.source.edits import TextEdit
from autofix.source.project import Project

HEAD = """
    class Head(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.fc = nn.Linear(width, 4)

        def forward(self, x):
            boxes = self.fc(x).sigmoid()
            size = boxes[:, 2:]
            size *= 3
            return boxes * x.sum()
"""
SCRIPT = """
    Head(5)(torch.randn(2, 5, requires_grad=True)).pow(2).sum().backward()
"""
WRONG_FIXES = {
    "detach": (".sigmoid()", ".sigmoid().detach().clone()", "gradient"),
    "dropped write": ("size *= 3", "pass", "instead of"),
    "lost alias": ("size *= 3", "size = size * 3", "instead of"),
    "no-op": ("size *= 3", "size *= 3.0", "modified by an inplace operation"),
    "data": ("size *= 3", "size.data *= 3", "gradient"),
    "dtype": (".sigmoid()", ".sigmoid().double()", "dtype"),
}


def candidate(path, old, new):
    start = path.read_text().index(old)
    return Candidate("clone", "by hand", (TextEdit(str(path), start, start + len(old), new),))


def judged(worker, path, old, new):
    inspection = inspect(Project(str(path.parent)), [str(path)])
    ((hazard, _),) = inspection.claimed
    fix = candidate(path, old, new)
    return WorkerVerifier(inspection, worker, Budget(examples=5))(hazard, fix, []).verification


def only_verification(**options):
    (finding,) = autofix.apply(**options).findings
    return finding.verification


@pytest.mark.parametrize("code", [HEAD, HEAD + SCRIPT], ids=["function", "script"])
@pytest.mark.parametrize("name", WRONG_FIXES)
def test_a_wrong_fix_is_refuted(name, code, shared_worker):
    old, new, reason = WRONG_FIXES[name]
    verification = judged(shared_worker, write("main.py", code), old, new)
    assert verification.status == "refuted"
    assert reason in verification.reason


SPOILED = "nn.Linear(6, 4), nn.Tanh(), nn.Dropout(0.5, inplace=True), nn.Linear(4, 2)"
WITHOUT_A_CALLER = {
    "factory": f"def head():\n    return nn.Sequential({SPOILED})\n",
    "top level": f"head = nn.Sequential({SPOILED})\n",
    "subclass": "class Head(nn.Sequential):\n    def __init__(self):\n"
    f"        super().__init__({SPOILED})\n",
    "record": "def loss(out):\n    return torch.sigmoid(out['x']).mul_(out['w'])\n",
    "lists": """
        class Neck(nn.Module):
            def __init__(self, widths):
                super().__init__()
                self.parts = nn.ModuleList(nn.Conv2d(width, 2, 1) for width in widths)

            def forward(self, maps):
                out = [part(maps[n]).relu() for n, part in enumerate(self.parts)]
                out[0] += out[1]
                return out
    """,
    "weight used by hand": """
        class Scale(nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = nn.Parameter(torch.ones(5))

            def forward(self, x):
                return torch.sigmoid(x * self.weight).add_(1)
    """,
}


@pytest.mark.parametrize("name", WITHOUT_A_CALLER)
def test_inputs_are_made_for_code_without_a_caller(name, shared_worker):
    write("model.py", WITHOUT_A_CALLER[name])
    verification = only_verification()
    assert (verification.status, verification.reproduced) == ("verified", True)


def test_a_wrong_fix_of_an_uncalled_sequential_is_refuted(shared_worker):
    path = write("model.py", WITHOUT_A_CALLER["factory"])
    assert judged(shared_worker, path, "Tanh", "Identity").status == "refuted"


def test_a_slice_keeps_the_way_out_of_a_loop(shared_worker):
    write("main.py", """
        layer, state, loss, steps = nn.Linear(2, 1), torch.ones(2), 0, 0
        while True:
            loss = loss + layer(state)
            state += 1
            steps += 1
            if steps == 3:
                break
        loss.backward()
    """)  # fmt: skip
    assert only_verification().status == "verified"


def test_a_right_fix_is_verified(shared_worker):
    verification = judged(shared_worker, write("main.py", HEAD), ".sigmoid()", ".sigmoid() + 0")
    assert (verification.status, verification.scope) == ("verified", "function")
    assert verification.reproduced
    assert verification.examples == 5


def test_a_refuted_candidate_gives_way_to_the_next(shared_worker, monkeypatch):
    path, real = write("main.py", HEAD + SCRIPT), FixFinder.candidates
    wrong = candidate(path, *WRONG_FIXES["lost alias"][:2])
    monkeypatch.setattr(FixFinder, "candidates", lambda *args: iter([wrong, *real(*args)]))
    assert only_verification().status == "verified"
    assert "size *= 3" in path.read_text()
    run_program()


def test_a_refuted_candidate_is_never_written(shared_worker, monkeypatch):
    path = write("main.py", HEAD)
    before, wrong = path.read_text(), candidate(path, *WRONG_FIXES["detach"][:2])
    monkeypatch.setattr(FixFinder, "candidates", lambda *args: iter([wrong]))
    assert only_verification().status == "refuted"
    assert path.read_text() == before


def test_an_error_that_a_faithful_run_does_not_show_is_left_alone(shared_worker):
    path = write("main.py", """
        def copying(function):
            return lambda x: function(x).clone()

        @copying
        def gate(x):
            return x.sigmoid()

        y = gate(torch.randn(3, requires_grad=True))
        y += 1
        y.sum().backward()
    """)  # fmt: skip
    before, verification = path.read_text(), only_verification()
    assert (verification.status, verification.reproduced) == ("unverified", False)
    assert path.read_text() == before


def test_code_that_cannot_run_is_fixed_and_labelled_unless_that_is_forbidden(shared_worker):
    path = write("main.py", """
        import absent_package

        class Net(nn.Module):
            def forward(self, x):
                y = x.sigmoid()
                y.add_(**absent_package.offset(x))
                return y
    """)  # fmt: skip
    before, verification = path.read_text(), only_verification(require_verified=True)
    assert verification.status == "unverified"
    assert "absent_package" in verification.reason
    assert path.read_text() == before
    assert only_verification().status == "unverified"
    assert "y = y.add(**absent_package" in path.read_text()


def test_missing_imports_around_the_write_leave_a_slice(shared_worker):
    write("main.py", """
        from absent_package import Base, Backbone, documented

        @documented
        class Net(Base):
            def __init__(self, config):
                super().__init__(config)
                self.backbone = Backbone(config)
                self.fc = nn.Linear(config.hidden_size, config.hidden_size)

            def forward(self, x):
                features = self.backbone(x)
                out = torch.relu(self.fc(features))
                out += features
                return Backbone.finish(out)
    """)  # fmt: skip
    verification = only_verification()
    assert (verification.status, verification.scope) == ("verified", "slice")


def test_a_hazard_behind_an_option_is_verified_on_that_path(shared_worker):
    write("main.py", """
        class Gate(nn.Module):
            def __init__(self, width, residual=False):
                super().__init__()
                self.fc, self.residual = nn.Conv2d(3, 3, 1), residual

            def forward(self, x):
                y = self.fc(x).tanh()
                if self.residual:
                    y += x
                return y
    """)  # fmt: skip
    assert only_verification().status == "verified"


def test_an_old_release_hazard_says_that_it_was_not_reproduced(shared_worker):
    write("main.py", """
        votes, b = torch.randn(3, 2, requires_grad=True), torch.zeros(3, 2)
        for _ in range(3):
            v = (F.softmax(b, dim=1) * votes).sum(0)
            b[:, 0] += votes[:, 0] * v[0]
        v.sum().backward()
    """)  # fmt: skip
    verification = only_verification()
    assert (verification.status, verification.reproduced) == ("verified", False)
    assert "does not fail on this torch" in verification.reason


def test_training_does_not_start_and_cuda_code_runs_on_the_cpu(shared_worker):
    write("main.py", HEAD + """
    raise_if_run = 1 / 0
    model = Head(5).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    while True:
        loss = model(torch.randn(2, 5, device="cuda:0").to("cuda")).sum()
        loss.backward()
        optimizer.step()
        print(1 / 0)
    """)  # fmt: skip
    verification = only_verification()
    assert (verification.status, verification.scope) == ("verified", "function")


@pytest.mark.parametrize(
    "action",
    [
        "__import__('subprocess').run(['touch', {marker!r}])",
        "__import__('socket').socket().connect(('127.0.0.1', {port}))",
    ],
)
def test_the_guard_stops_side_effects(action, shared_worker, project):
    marker = project / "marker"
    with socket.create_server(("127.0.0.1", 0)) as server:
        action = action.format(marker=str(marker), port=server.getsockname()[1])
        write("main.py", f"""
            class Net(nn.Module):
                def forward(self, x):
                    y = x.sigmoid()
                    y += [{action}, 1][1]
                    return y
        """)  # fmt: skip
        verification = only_verification()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert verification.status == "unverified"
    assert "verification may not" in verification.reason
    assert not Path(marker).exists()
