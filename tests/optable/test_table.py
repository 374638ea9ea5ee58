"""The committed table of operations against the installed torch."""

import json
import re
import sys
from pathlib import Path

import pytest
import torch
import torchgen
from torch._subclasses.fake_tensor import FakeTensorMode

from autofix.optable import generate, older, replay
from autofix.optable.cuda import KERNELS, WIDENED_BY_AUTOCAST
from autofix.optable.releases import operation_since, parse_release, without_buffer_broadcast
from autofix.optable.table import changes_path, operation, raw_table


def test_the_table_is_what_the_installed_torch_does():
    table = json.loads(generate.render(generate.measure()))
    measured, committed = table["entries"], raw_table()["entries"]
    if (changes := changes_path(torch.__version__)).exists():
        committed = committed | json.loads(changes.read_text())["entries"]
    else:
        assert table["saves_privately"] == raw_table()["saves_privately"]
    names = measured.keys() | committed.keys()
    assert [n for n in sorted(names) if measured.get(n) != committed.get(n)] == []


def test_every_public_operation_with_a_derivative_is_there():
    formulas = Path(torchgen.__file__).parent / "packaged/autograd/derivatives.yaml"
    names = set(re.findall(r"^- name: ([a-z]\w*)", formulas.read_text(), re.MULTILINE))
    owners = {"torch": torch, "Tensor": torch.Tensor, "F": torch.nn.functional}
    public = {n for n in names if any(hasattr(owner, n) for owner in owners.values())}
    missing = {n for n in public if not any(operation(f"{prefix}.{n}") for prefix in owners)}
    # For other devices, and for sparse and nested tensors.
    elsewhere = re.compile(r"cudnn|miopen|mkldnn|sparse|indices$|^values$|to_padded")
    assert {name for name in missing if not elsewhere.search(name)} == set()


def test_every_layer_is_there():
    layers = {n for n, kind in vars(torch.nn).items() if isinstance(kind, type)}
    layers = {n for n in layers if issubclass(getattr(torch.nn, n), torch.nn.Module)}
    containers = {"Module", "Container", "Sequential", "DataParallel", "RNNBase", "RNNCellBase"}
    containers |= {kind + shape for kind in ("Module", "Parameter") for shape in ("List", "Dict")}
    assert {n for n in layers - containers if operation(f"nn.{n}") is None} == set()


@pytest.mark.parametrize(
    ("name", "flags", "saved"),
    [
        ("F.relu", set(), {"out0"}),
        ("F.leaky_relu", set(), {"input"}),
        ("F.leaky_relu", {"inplace"}, {"out0"}),
        ("F.silu", {"inplace"}, set()),
        ("Tensor.max", {"dim"}, {"out1"}),
        ("nn.AdaptiveAvgPool2d", {"output_size=1"}, set()),
    ],
)
def test_the_probe_tells_apart_what_is_easy_to_misremember(name, flags, saved):
    forms = [form for form in operation(name).forms if form.flags == flags]
    assert forms
    assert all({what for what, _, _ in form.saves} == saved for form in forms)


def test_a_save_that_differs_by_release_lists_those_that_it_spares():
    form = operation_since(operation("torch.combinations"), (2, 13)).forms[0]
    assert form.spared == (("input", "input", ((2, 14),), ((2, 14),)),)
    form = operation_since(operation("nn.GroupNorm"), (2, 13)).forms[0]
    assert {(dense, strided[-1]) for *_, dense, strided in form.spared} == {((), (2, 13))}


@pytest.mark.parametrize("name", ["F.relu", "F.leaky_relu", "Tensor.mul_", "torch.matmul"])
def test_the_replay_for_old_releases_finds_the_saves_of_the_table(name):
    form = next(each for each in operation(name).forms if "other" in each.tensors or name[0] == "F")
    arguments = {key: torch.rand(3, 3) for key in form.params if key in form.tensors}
    found = replay.saves_of(older.pickled((name, None, tuple(arguments), arguments, False)))
    pairs = {(what, by) for by, saved in found["saves"].items() for what in saved}
    assert pairs == {(what, by) for what, by, _ in form.saves}


def test_the_buffer_broadcast_is_no_write_on_the_installed_torch(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    spared = parse_release(torch.__version__) in without_buffer_broadcast()
    assert replay.broadcast_is_a_write() != spared


def test_what_cuda_saves_is_in_its_kernels_formulas():
    formulas = (Path(torchgen.__file__).parent / "packaged/autograd/derivatives.yaml").read_text()
    for kernel in KERNELS.values():
        entry = re.search(rf"^- name: {kernel.name}\(.*?\n(.*?)\n\n", formulas, re.M | re.S)[1]
        read = re.findall(r"\w+", entry[entry.index("_backward") :])
        assert set(kernel.reads) <= set(read)


@pytest.mark.filterwarnings("ignore")
def test_what_cudas_autocast_widens_differs_from_its_in_place_form():
    arguments = {"cumprod": [0], "cumsum": [0], "pow": [2], "renorm": [2, 0, 1]}
    torch.set_autocast_enabled("cuda", True)
    try:
        with FakeTensorMode():
            for name in WIDENED_BY_AUTOCAST:
                x, rest = torch.ones(2, 2, dtype=torch.half, device="cuda"), arguments.get(name, [])
                assert getattr(x, name)(*rest).dtype == torch.float32, name
                assert getattr(x, f"{name}_")(*rest).dtype == torch.half, name
    finally:
        torch.set_autocast_enabled("cuda", False)
