"""The names of autograd's nodes, as errors print them. A test holds these against torch."""

import re
from functools import cache

from autofix.optable.releases import MEASURED
from autofix.tracebacks.slicing.operations import traits

# Operations whose node saves the result, and bears the operation's own name.
RESULT_SAVERS = frozenset(
    "relu sigmoid tanh exp expm1 sqrt rsqrt reciprocal softmax logsoftmax tan logsumexp".split()
)
# The nodes that a view of a tensor can have once its base is written, and up to torch 1.9 before.
VIEWS = frozenset(
    "asstrided t transpose permute view unsafeview reshapealias select slice squeeze unsqueeze "
    "expand alias diagonal unfold".split()
)
# The nodes that an assignment to an index, or a write through a view, leaves on the base.
SLICE_WRITES = frozenset({"copyslices", "indexput", "indexputimpl", "copy", "fill"})
BACKWARD_HOOK = "backwardhookfunction"
_BACKEND = re.compile(r"^(cudnn|native|mkldnn|miopen|thnn|slow)_")
_ARITHMETIC = frozenset("add sub mul div maskedfill clamp clampmin scatter zero".split())
_NODES_OF = {
    "truediv": ("div",),
    "dropout": ("mul",),
    "dropout1d": ("mul",),
    "dropout2d": ("mul",),
    "dropout3d": ("mul",),
    "relu6": ("hardtanh",),
    "clip": ("clamp",),
    "clampmin": ("clamp", "clampmin"),
    "softmin": ("softmax",),
    "norm": ("norm", "linalgvectornorm"),
    "square": ("pow",),
    "lstm": ("cudnnrnn", "mkldnnrnnlayer", "miopenrnn"),
    "gru": ("cudnnrnn", "miopenrnn"),
    "rnn": ("cudnnrnn", "miopenrnn"),
}


def bare(node: str) -> str:
    """`torch::autograd::CopySlices` gives `CopySlices`, and `ReluBackward0` gives `Relu`."""
    name = re.sub(r"Backwards?\d*$", "", node.rpartition("::")[2])
    return name if name in ("Expm1", "Exp2") else name.rstrip("0123456789")


@cache
def key(node: str) -> str:
    """One spelling for every release."""
    return bare(node).lower()


def operation_of(node: str) -> str:
    """`LogSoftmaxBackward0` gives `log_softmax`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", bare(node)).lower()


@cache
def keys_of(operation: str) -> tuple[str, ...]:
    """Those of the nodes that a function, layer or operator such as `__iadd__` leaves."""
    name = re.sub(r"^__i(?=\w+__$)", "", operation).replace("_", "").lower()
    return tuple(SLICE_WRITES) if name == "setitem" else _NODES_OF.get(name, (name,))


@cache
def may_save_result(node: str) -> bool:
    """Unless the table knows its operation, and says that no release does."""
    if not node or key(node) in VIEWS | SLICE_WRITES | _ARITHMETIC:
        return False
    name = _BACKEND.sub("", operation_of(node))
    name = {"convolution": "conv2d", "conv2_d": "conv2d"}.get(name, name)
    known = [found for each in ("torch", "F") if (found := traits(f"{each}.{name}", MEASURED[0]))]
    return not known or any(each.may_save_result for each in known)
