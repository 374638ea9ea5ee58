"""The committed table of operations against the installed torch."""

import json
import re
from pathlib import Path

import pytest
import torch
import torchgen

from autofix.optable import generate
from autofix.optable.table import changes_path, operation, raw_table


def test_the_table_is_what_the_installed_torch_does():
    measured = json.loads(generate.render(generate.measure()))["entries"]
    committed, changes = raw_table()["entries"], changes_path(torch.__version__)
    if changes.exists():
        committed = committed | json.loads(changes.read_text())["entries"]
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


@pytest.mark.parametrize(
    ("name", "often"),
    [
        ("torch.combinations", "sometimes"),
        ("torch.quantile", "sometimes"),
        ("nn.GroupNorm", "contiguous"),
    ],
)
def test_a_save_that_differs_by_release_is_as_certain_as_on_the_weakest(name, often):
    saves = operation(name).forms[0].saves
    assert {rate for what, _, rate in saves if what == "input"} == {often}
