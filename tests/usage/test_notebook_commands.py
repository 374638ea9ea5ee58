"""`check` and `apply` on notebooks."""

import json

import pytest
from saved_forms import NOTEBOOKS, as_script, code_cell, notebook
from support import run_program
from usage_support import BROKEN, cli, found, report, save

SETUP = "import torch\nx = torch.randn(4, requires_grad=True)\ny = torch.sigmoid(x)"
BACKWARD = "y.sum().backward()"


def save_cells(*cells, **metadata):
    return save("nb.ipynb", json.dumps(notebook(cells, **metadata), indent=1))


def sources(path):
    return ["".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"]]


def test_findings_give_cell_and_line():
    title = {"cell_type": "markdown", "metadata": {}, "source": ["# Title"]}
    save_cells(title, SETUP, "", "# shift\ny += 1", BACKWARD)

    (finding,) = report("check")["findings"]

    assert (finding["cell"], finding["line"], finding["column"]) == (4, 2, 1)
    related = [(each["role"], each["cell"], each["line"]) for each in finding["related"]]
    assert related == [("saved", 2, 3), ("backward", 5, 1)]
    assert {(each["cell"], each["line"]) for each in finding["fix"]["edits"]} == {(4, 2)}
    shown = cli("check").stdout
    assert "--> nb.ipynb:cell 4:2:1" in shown
    assert "3 | y = torch.sigmoid(x)" in shown


@pytest.mark.parametrize(
    "cell",
    [
        "%matplotlib inline\n{}",
        "!echo it's (\n{}",
        "!pip install \\\n    torch\n{}",
        "pip install -q torch\n{}",
        "cd ../data\n{}",
        "files = !ls *.png\n{}",
        "here, _ = %pwd\n{}",
        "torch.sigmoid??\n?torch\n{}",
        "for name in 'ab':\n    !rm {{name}}\n{}",
        "%%time\n{}",
        "\n%%capture out\n%env A=1\n{}",
        "%time {}",
        "%time for _ in range(1): {}",
        "%%capture\n%%time\n{}",
        "%%autofix\n{}",
        ">>> z = 1\n>>> if z:\n...     {}\n...",
        "In [1]: if True:\n   ...:     {}",
        "seen['a=b'], *rest = !ls\n/print 1\n{}",
        "z.cuda(async=True)\n{}",
        "z = %time 1 + 1\n{}",
        "  z = 1\n  {}",
        "await load()\n{}",
        "z = (5\n% 2\n!= 1)\n{}",
        "z = '''\n%not magic\n!nor this ('''\n{}",
        "run = 1\nrun -= 1\nenv = run if run else 0\n{}",
    ],
)
def test_ipython_syntax_hides_nothing_and_is_kept(cell):
    path = save_cells(SETUP, cell.format("y += 1"), BACKWARD)
    result = report("apply", "--no-verify")
    assert (result["errors"], result["notes"]) == ([], [])
    assert sources(path) == [SETUP, cell.format("y = y + 1"), BACKWARD]


@pytest.mark.parametrize(
    "cell",
    [
        "%%bash\ny += 1",
        "%%writefile model.py\ny += 1",
        "%%timeit\ny += 1",
        "%timeit y.add_(1)",
        "y += 1  # noqa: AF102",
        "# autofix: noqa\ny += 1",
        {"cell_type": "raw", "metadata": {}, "source": "y += 1"},
        code_cell("y += 1", metadata={"vscode": {"languageId": "sql"}}),
    ],
)
def test_a_cell_that_is_not_the_notebooks_python_or_is_silenced(cell):
    save_cells(SETUP, cell, BACKWARD)
    assert report("check") == {"version": 1, "findings": [], "errors": [], "notes": []}


def test_a_notebook_in_another_language_is_passed_over():
    save_cells("x <- c(1, 2) %>% sum", SETUP, "y += 1", BACKWARD, kernelspec={"language": "R"})
    result = cli("check")
    assert (result.exit_code, result.stderr) == (0, "")


def test_a_spark_kernel_runs_python():
    kernel = {"kernelspec": {"language": ""}, "language_info": {"name": "pyspark"}}
    save_cells(SETUP, "%%pyspark\ny += 1", BACKWARD, **kernel)
    assert found() == ["nb.ipynb AF102"]


def test_a_cell_with_prompts_gets_no_line_without_one():
    from IPython.core.inputtransformer2 import TransformerManager

    cell = "".join(f">>> {line}\n" for line in f"{SETUP}\ny[0] = 1\n{BACKWARD}".split("\n"))
    path = save_cells(cell)
    assert cli("apply", "--no-verify").exit_code == 0
    code = TransformerManager().transform_cell(sources(path)[0])
    assert run_program(save("main.py", code))["x"].grad[0] == 0


def test_a_broken_cell_is_noted_and_the_rest_is_fixed():
    path = save_cells(SETUP, "a = 1\ndef oops(:", "y += 1", BACKWARD)
    note = "note: nb.ipynb: cell 2 could not be parsed: line 2: invalid syntax\n"
    checked = cli("check")
    assert checked.stderr == note and checked.stdout.endswith("1 cell could not be parsed.\n")
    result = cli("apply", "--no-verify")  # This one is answered from the cache.
    assert (result.exit_code, result.stderr) == (0, note)
    assert sources(path) == [SETUP, "a = 1\ndef oops(:", "y = y + 1", BACKWARD]


def test_a_broken_cell_is_no_all_clear():
    save_cells(SETUP, "print 'old'\ny += 1", BACKWARD)
    result = cli("check")
    assert (
        result.stdout == "No findings, but 1 cell could not be parsed, so this is no all-clear.\n"
    )
    assert (result.exit_code, cli("check", "--strict").exit_code) == (0, 1)
    assert "cell 2 could not be parsed" in report("check")["notes"][0]


def test_no_block_is_opened_in_one_cell_and_continued_in_the_next():
    start = "import torch\nw = torch.ones(2, requires_grad=True)\n(w * w).sum().backward()"
    path = save_cells(start, "w -= 0.25 * w.grad", "w *= 4")
    assert cli("apply", "--no-verify").exit_code == 0
    assert [each.count("no_grad") for each in sources(path)] == [0, 1, 1]
    assert run_program(save("main.py", as_script(path.read_bytes())))["w"].tolist() == [2, 2]


def test_a_fix_that_would_break_up_a_magic_is_not_offered():
    start = "import torch\nw = torch.ones(2, requires_grad=True)\n(w * w).sum().backward()"
    path = save_cells(start, "%time w -= w.grad", SETUP, "%time y[0] = x[1]", BACKWARD)
    result = report("apply", "--no-verify")
    assert [(each["fix"] is None, each["applied"]) for each in result["findings"]] == [
        (True, False),
        (False, True),
    ]
    assert sources(path)[1::2] == ["%time w -= w.grad", "%time y = y.clone(); y[0] = x[1]"]


def test_the_case_of_an_extension_does_not_matter():
    save("MODEL.PY")
    save("NB.IPYNB", NOTEBOOKS["jupyter"](BROKEN))
    assert found() == ["MODEL.PY AF102", "NB.IPYNB AF102"]


@pytest.mark.parametrize("form", NOTEBOOKS)
def test_a_fix_is_verified_and_leaves_all_else(form, shared_worker):
    program = BROKEN.replace("y += 1", "if True:\n    print('a')\n{}    y[0] = x[1]")
    path = save("nb.ipynb", NOTEBOOKS[form](program.format("")))

    (finding,) = report("apply", "--examples", "3")["findings"]

    assert finding["verification"]["status"] == "verified"
    expected = NOTEBOOKS[form](program.format("    y = y.clone()\n"))
    assert path.read_bytes().replace(b"\\u003d", b"=") == expected.replace(b"\\u003d", b"=")


def test_a_model_in_a_notebook_is_verified_without_running_its_commands(shared_worker, project):
    model = (
        "class Head(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        gate = torch.tanh(x)\n"
        "        gate *= 2\n"
        "        return gate"
    )
    save_cells(f"!touch {project}/ran\nimport torch", model, f"open(r'{project}/ran', 'w')")
    (finding,) = report("apply", "--examples", "3")["findings"]
    assert finding["verification"]["status"] == "verified"
    assert not (project / "ran").exists()


def test_a_notebook_counts_as_a_caller_of_a_module():
    save("layers.py", "def double(t):\n    t *= 2\n    return t\n")
    assert found("layers.py") == []
    cell = f"{SETUP}\nfrom layers import double\ndouble(y).sum().backward()"
    save_cells(code_cell(cell))
    assert found("layers.py") == ["layers.py AF102"]


def test_moving_a_cell_moves_a_cached_finding():
    save_cells(SETUP, "y += 1", BACKWARD)
    assert report("check")["findings"][0]["cell"] == 2
    save_cells({"cell_type": "markdown", "source": "text"}, SETUP, "y += 1", BACKWARD)
    assert report("check")["findings"][0]["cell"] == 3


def test_checkpoints_and_empty_notebooks_are_no_trouble():
    save(".ipynb_checkpoints/nb-checkpoint.ipynb", NOTEBOOKS["jupyter"](BROKEN))
    save("new.ipynb", "")
    save("marked.ipynb", b"\xef\xbb\xbf" + NOTEBOOKS["jupyter"](BROKEN))
    result = cli("apply", "--no-verify")
    assert result.exit_code == 0
    assert "Fixed 1 " in result.stdout


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"cells": [\n<<<<<<< HEAD', "invalid JSON: Expecting value: line 2"),
        ("[]", "no list of cells"),
        ('{"worksheets": []}', "notebook format 3"),
        ('{"cells": [{"cell_type": "code", "source": [1]}]}', "cell 1 is not text"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("{}".encode("utf-16"), "only UTF-8"),
    ],
)
def test_what_is_not_a_notebook_says_why(content, message):
    save("nb.ipynb", content)
    result = cli("check")
    assert result.exit_code == 2
    assert message in result.stderr
