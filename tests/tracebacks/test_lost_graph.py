"""The patch for a loss without a graph. `misleading/lost-*` has the other ways to lose one."""

import re
from pathlib import Path

import pytest
import torch
from support import run_program, write

import autofix
from autofix.config.registry import rule_named


def error_of(code, **options):
    write("main.py", code, **options)
    with pytest.raises(RuntimeError, match="does not require grad") as caught:
        run_program()
    return caught.value


def test_the_rules_example_becomes_its_advice():
    example, advice = re.findall(r"(?s)```python\n(.*?)```", rule_named("AF401").page)
    error = error_of(example, prelude="")
    assert not autofix.check().findings
    (finding,) = autofix.apply(traceback=error, verify=False).findings
    assert finding.explains and not finding.applied
    autofix.apply(traceback=error, verify=False, unsafe_fixes=True)
    assert advice == Path("main.py").read_text()
    assert torch.count_nonzero(run_program()["layer"].weight.grad)


@pytest.mark.parametrize(
    "loss",
    [
        "torch.tensor([layer(x).sum().item()])",
        "torch.tensor([layer(x).sum()], dtype=torch.double)",
        "torch.tensor(layer(x).sum())",
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_only_a_plain_list_gets_a_patch(loss):
    error = error_of(f"layer, x = nn.Linear(2, 1), torch.ones(2)\n{loss}.sum().backward()\n")
    (finding,) = autofix.check(traceback=error).findings
    assert finding.explains and finding.fix is None
