"""Work that the analysis leaves out, and that must not change what it finds."""

import pytest
from support import findings, line_of, run_program, write

from autofix.analysis.domain.scopes import Module
from autofix.analysis.selection.definitions import Definitions
from autofix.source.file import SourceFile


@pytest.mark.parametrize(
    ("code", "may_write"),
    [
        ("def f(k, x):\n  d = {}\n  d[k] = x", False),
        ("def f(k, x, **kwargs):\n  kwargs[k] = x", False),
        ("def f(k, x, d: dict[str, int] | None):\n  d[k] = x", False),
        ("def f(x):\n  rows = [None] * 3\n  rows[0] = x\n  rows += g(x)", False),
        ("TABLE = dict()\ndef f(k, x):\n  TABLE[k] = x", False),
        ("def f(k, x):\n  d = {}\n  d[k] += x", True),
        ("def f(k, x):\n  d = {}\n  d[k][0] = x", True),
        ("def f(x):\n  rows = []\n  rows = g(rows)\n  rows[0] = x", True),
        ("def f(x):\n  rows = []\n  rows, n = g(rows)\n  rows[0] = x", True),
        ("def f(x):\n  row = []\n  for row in x:\n    row[0] = 1", True),
        ("TABLE = {}\ndef f(TABLE, x):\n  TABLE[0] = x", True),
        ("STATE = None\ndef f(x):\n  STATE[0] = x", True),
    ],
)
def test_filling_a_container_is_no_write(code, may_write):
    source = SourceFile("a.py", code)
    assert Definitions(Module(source, True, source.parse())).is_entry_point("f") == may_write


def test_a_long_errand_in_a_loop_does_not_hide_the_write_after_it():
    notes = "".join(f"    notes.append(n + {number})\n" for number in range(1500))
    write("logs.py", f"def report(n):\n    notes = []\n{notes}")
    code = """
        from logs import report
        for epoch in range(5):
            for step in range(2):
                report(step); report(epoch); report(0)
        y = nn.Linear(4, 4)(torch.ones(2, 4)).relu()
        y += 1
        y.sum().backward()
    """
    write("main.py", code)
    assert [line_of(each) for each in findings()] == ["y += 1"]
    with pytest.raises(RuntimeError, match="inplace"):
        run_program()


@pytest.mark.parametrize(
    ("helper", "body"),
    [
        # The string picks the layer that saves.
        ("def kind() -> str:\n    return 'Tanh'", "getattr(nn, kind())()(x)"),
        ("def kind() -> str:\n    return 'a'", "{'a': torch.tanh, 'b': torch.neg}[kind()](x)"),
        ("def squashes() -> bool:\n    return True", "x.tanh() if squashes() else x * 2"),
        ("def squashes() -> bool:\n    return False", "x.tanh() if squashes() else x * 2"),
        # The annotation is wrong.
        ("def score(x) -> float:\n    return x.exp()", "score(x)"),
    ],
)
def test_a_helper_that_promises_plain_data_is_followed_if_the_write_depends_on_it(helper, body):
    write("parts.py", f"{helper}\ndef encode(x):\n    return {body}\n")
    model = """
        from parts import encode
        class Net(nn.Module):
            def forward(self, x):
                y = encode(x)
                y += 1
                return y
    """
    write("model.py", model)
    found = [line_of(each) for each in findings()]
    write("main.py", "from model import Net\ny = Net()(torch.ones(2, requires_grad=True))")
    try:
        run_program()["y"].sum().backward()
    except RuntimeError:
        assert found == ["y += 1"]
    else:
        assert found == []
