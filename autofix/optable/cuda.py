"""What CUDA's own kernels save, from their formulas in torch's `derivatives.yaml`. None was run."""

from typing import NamedTuple


class Kernel(NamedTuple):
    name: str
    reads: dict[str, str]
    """From the names in its backward formula to those in the table."""
    is_optional: bool = False
    """CUDA uses it for only some shapes, dtypes and masks."""


_RECURRENT = Kernel("_cudnn_rnn", {"input": "input", "hx": "hx", "result0": "out0"})
KERNELS = {
    "nn.RNN": _RECURRENT,
    "nn.GRU": _RECURRENT,
    "nn.LSTM": _RECURRENT,
    "nn.LSTMCell": Kernel("_thnn_fused_lstm_cell", {"result1": "out1"}),
    "F.scaled_dot_product_attention": Kernel(
        "_scaled_dot_product_efficient_attention",
        {"query": "query", "key": "key", "value": "value", "output": "out0"},
        is_optional=True,
    ),
}

# CUDA's autocast runs these in float32, and leaves their in-place forms alone.
WIDENED_BY_AUTOCAST = frozenset(
    """acos asin cosh cumprod cumsum erfinv exp expm1 log log10 log1p log2 pow reciprocal renorm
    rsqrt sinh tan""".split()
)
