"""The names of autograd's nodes, as errors print them. A test holds these against torch."""

import re
from functools import cache

from autofix.optable.releases import MEASURED
from autofix.tracebacks.slicing.operations import traits

# Operations whose node saves the result, and bears the operation's own name.
RESULT_SAVERS = frozenset(
    "relu sigmoid tanh exp expm1 sqrt rsqrt reciprocal softmax logsoftmax tan logsumexp".split()
)
ACTIVATIONS = frozenset("relu leakyrelu elu sigmoid tanh softmax logsoftmax".split())
# The nodes that a view of a tensor can have once its base is written, and up to torch 1.9 before.
VIEWS = frozenset(
    "asstrided t transpose permute view unsafeview reshapealias select slice squeeze unsqueeze "
    "expand alias diagonal unfold".split()
)
# The nodes that an assignment to an index, or a write through a view, leaves on the base.
SLICE_WRITES = frozenset({"copyslices", "indexput", "indexputimpl", "copy", "fill"})
BACKWARD_HOOK = "backwardhookfunction"
# What a node's name has beyond that of the operation that the user calls.
_VARIANT = re.compile(r"^(Cudnn|Native|Mkldnn|Miopen|Thnn|Slow|Linalg(Vector)?)|With[A-Z]\w*$")
_DIMENSIONS = re.compile(r"(?i)[123]d$")
_ARITHMETIC = frozenset("add sub mul div maskedfill clamp clampmin scatter zero".split())
_NODES_OF = {
    "truediv": ("div",),
    "dropout": ("mul", "dropout"),
    "conv": ("conv", "convolution"),
    "convtranspose": ("convolution", "convolutiontranspose"),
    "linear": ("addmm", "mm"),
    "matmul": ("mm", "bmm"),
    "relu6": ("hardtanh",),
    "clip": ("clamp",),
    "clampmin": ("clamp", "clampmin"),
    "softmin": ("softmax",),
    "square": ("pow",),
    **dict.fromkeys(("lstm", "gru", "rnn"), ("rnn", "rnnlayer")),
}


def bare(node: str) -> str:
    """`torch::autograd::CopySlices` gives `CopySlices`, and `ReluBackward0` gives `Relu`."""
    name = _VARIANT.sub("", re.sub(r"Backwards?\d*$", "", node.rpartition("::")[2]))
    return name if name in ("Expm1", "Exp2") else name.rstrip("0123456789")


@cache
def key(node: str) -> str:
    """One spelling for every release."""
    return _DIMENSIONS.sub("", bare(node)).lower()


def operation_of(node: str) -> str:
    """`LogSoftmaxBackward0` gives `log_softmax`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", bare(node)).lower()


@cache
def keys_of(operation: str) -> tuple[str, ...]:
    """Those of the nodes that a function, layer or operator such as `__iadd__` leaves."""
    name = re.sub(r"^__i(?=\w+__$)", "", _DIMENSIONS.sub("", operation)).replace("_", "").lower()
    return tuple(SLICE_WRITES) if name == "setitem" else _NODES_OF.get(name, (name,))


def is_of(node: str, operation: str) -> bool:
    return key(node) in keys_of(operation)


@cache
def may_save_result(node: str) -> bool:
    """Unless the table knows its operation, and says that no release does."""
    if not node or key(node) in VIEWS | SLICE_WRITES | _ARITHMETIC:
        return False
    name = {"convolution": "conv2d"}.get(key(node)) or operation_of(node)
    known = [found for each in ("torch", "F") if (found := traits(f"{each}.{name}", MEASURED[0]))]
    return not known or any(each.may_save_result for each in known)
