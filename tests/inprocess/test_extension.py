"""The notebook extension and `trace`, in real kernels."""

import json
import sys

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from support import FIXTURES, command, write

MODEL = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        out = torch.relu(self.layer(x))
        out += x  # <b>the skip</b>
        return out
"""
IMPORTS = "import torch\nfrom torch import nn"
TRAIN = "net = Net()\nnet(torch.randn(2, 4)).sum().backward()"


class Kernel:
    def __init__(self, client):
        self.client = client

    def run(self, code):
        """The cell's number and status, and its outputs in order."""
        messages = []
        # After an error, the kernel would abort a cell that arrives too soon.
        reply = self.client.execute_interactive(
            code, stop_on_error=False, timeout=300, output_hook=messages.append
        )
        shown = ("stream", "error", "display_data", "execute_result")
        self.outputs = []
        for kind, content in ((m["msg_type"], m["content"]) for m in messages):
            last = self.outputs[-1][1] if self.outputs else {}
            if kind == "stream" and last.get("name") == content["name"]:
                last["text"] += content["text"]  # The kernel flushes a stream when it likes.
            elif kind in shown:
                self.outputs.append((kind, content))
        self.kinds = [kind for kind, _ in self.outputs]
        self.status = reply["content"]["status"]
        return reply["content"]["execution_count"]

    def shown(self, form="text/plain"):
        (data,) = (content["data"] for kind, content in self.outputs if kind == "display_data")
        return data[form]

    def fixed_cell(self):
        return self.shown().split(", fixed:\n\n")[1].partition("\n\nThe fix comes")[0]


def use_scratch_folders(patch, folder):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        patch.setenv(name, str(folder / name))
    spec = folder / "JUPYTER_DATA_DIR/kernels/python3/kernel.json"
    spec.parent.mkdir(parents=True)
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec.write_text(json.dumps({"argv": argv, "display_name": "Python", "language": "python"}))


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    with pytest.MonkeyPatch.context() as patch:
        use_scratch_folders(patch, tmp_path_factory.mktemp("jupyter"))
        manager, client = start_new_kernel(startup_timeout=300, cwd=folder)
    try:
        kernel = Kernel(client)
        kernel.run(IMPORTS)
        kernel.run("%load_ext autofix")
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_red_cell_shows_the_write_and_a_cell_that_cures_it(kernel):
    number = kernel.run(MODEL)
    kernel.run(TRAIN)
    kernel.run(TRAIN)
    assert kernel.kinds == ["error", "display_data"]
    assert f"<ipython>:cell {number}:9:9" in kernel.shown()
    assert "`relu` saves its result here" in kernel.shown()
    html = kernel.shown("text/html")
    assert f"Cell {number}, fixed" in html and "&lt;b&gt;the skip" in html
    kernel.run(kernel.fixed_cell())
    kernel.run(TRAIN)
    assert (kernel.status, kernel.outputs) == ("ok", [])


def test_a_hidden_layer_is_a_suspect(kernel):
    kernel.run("act = getattr(torch, ''.join(reversed('hnat')))")
    kernel.run("%%time\nz = act(torch.ones(2, requires_grad=True))\nz *= 2\nz.sum().backward()")
    assert "`act` ends in `tanh`" in kernel.shown()
    kernel.run(kernel.fixed_cell())
    assert kernel.status == "ok"


def test_a_loop_gets_a_cell_for_each_repair_and_no_shell_command(kernel):
    kernel.run((FIXTURES / "loops/generator_first.py").read_text())
    assert "autofix apply" not in kernel.shown()
    cells = kernel.shown().partition("\n\nThe fix comes")[0].split("\n\nCell ")[1:]
    repairs = dict(each.partition(", ")[2].split(":\n\n", 1) for each in cells)
    assert list(repairs) == ["fixed by reorder", "fixed by recompute"]
    for cell in repairs.values():
        kernel.run(cell)
        assert kernel.status == "ok"


def test_a_freed_graph_is_traced_to_the_cell_that_freed_it(kernel):
    kernel.run("shared = torch.ones(2, requires_grad=True).exp()\nshared.sum().backward()")
    kernel.run("shared.mean().backward()")
    assert "error[AF304]" in kernel.shown() and "this pass frees the graph" in kernel.shown()


def test_other_errors_are_left_alone(kernel):
    kernel.run("torch.ones(2) @ torch.ones(3)")
    assert kernel.kinds == ["error"]


def test_an_error_that_reading_cannot_explain_points_to_the_magic(kernel):
    kernel.run("old = eval('torch.exp')(torch.ones(2, requires_grad=True))\nold *= 2")
    cell = "v = torch.ones(2, requires_grad=True).exp()\nexec('v.zero' + '_()')\nv.sum().backward()"
    kernel.run(cell)
    assert "%%autofix" in dict(kernel.outputs)["stream"]["text"]


def test_the_magic_finds_a_silent_write_and_keeps_the_cells_value(kernel):
    cell = "%%autofix\nw = torch.ones(2, requires_grad=True)\ny = w.exp()\ny.data.mul_(2)\n"
    number = kernel.run(cell + "y.sum().backward()\nlen(w)")
    assert f"<ipython>:cell {number}:4:1" in kernel.shown()
    assert "nothing is raised" in kernel.shown()
    assert dict(kernel.outputs)["execute_result"]["data"]["text/plain"] == "2"
    kernel.run("%%autofix\nw.exp().sum().backward()")
    assert "no problems found in 1 backward pass" in kernel.outputs[0][1]["text"]
    kernel.run("%%autofix\nw += 1")
    assert kernel.status == "error" and "AF201" in kernel.shown()


def test_trace_reports_the_cells_of_an_executed_notebook(tmp_path, monkeypatch):
    use_scratch_folders(monkeypatch, tmp_path)
    v4 = nbformat.v4
    cells = [v4.new_markdown_cell("# Title"), *map(v4.new_code_cell, [IMPORTS, MODEL])]
    cells.append(v4.new_code_cell(f"%%time\n{TRAIN}"))
    write("train.ipynb", nbformat.writes(v4.new_notebook(cells=cells)), prelude="")
    execute = [sys.executable, "-c", "from nbclient.cli import main; main()", "train.ipynb"]
    done = command("trace", "--output-format", "json", "--", *execute)
    (finding,) = json.loads(done.stdout)["findings"]
    places = [(each["path"], each["cell"], each["line"]) for each in [finding, *finding["related"]]]
    assert places == [("train.ipynb", 3, 9), ("train.ipynb", 3, 8), ("train.ipynb", 4, 3)]
    assert finding["fix"]
