"""Guesses from identifiers. Each changes a suspect's weight, and none rules one out."""

import re

from autofix.analysis.guesses import INFERENCE_NAME, REFERENCE_NAME, SCHEDULER_NAME, is_test

__all__ = ["INFERENCE_NAME", "REFERENCE_NAME", "SCHEDULER_NAME", "is_test"]

# A layer that is unlikely to end in an activation, and one that is likely to be one.
ENDS_LINEARLY = re.compile(
    r"(?i)(^|_)((batch|layer|group)?norm|bn|ln|fc|linear|proj|pool|drop\w*|embed\w*|attn|shortcut|downsample|loss|criterion|\w*loss)_?\w?\d*$"
)
ACTIVATION = re.compile(r"(?i)(^|_)(act\w*|nonlin\w*|relu|sigmoid|tanh|softmax|gate)(_|\d*$)")
FEATURES = re.compile(r"(?i)(^|_)(x|h|z|out|output|feat|feature|logit|hidden|pred|prob)s?\d*$")
# What a loader gives, and so has no graph.
DATA = re.compile(
    r"(?i)(^|_)(mask|label|target|gt|weight|ids?|idx|index|indices|length|reward|done)e?s?(_|$)"
)
# The writes that fill a tensor without reading it, as is done to a new one.
FILLS = frozenset(
    "fill_ zero_ resize_ resize_as_ normal_ uniform_ bernoulli_ random_ copy_".split()
)
# A function that is likely to run with gradients.
TRAINS = re.compile(r"(?i)forward|__call__|step|loss|train|update|learn|fit")
# Those that make the data, before any graph.
LOADS_DATA = re.compile(r"^__(getitem|iter|next)__$|collate")
ARRAY_MODULES = frozenset("np numpy cv2 scipy".split())
OPTIMIZER = re.compile(r"(?i)opt|adam|sgd|rmsprop|scaler|solver|trainer")
# A variable that is seldom a tensor of a graph.
COUNTER = re.compile(
    r"(?i)(^|_)(count\w*|cnt|num|n|i|j|k|idx|index|steps?|iters?|epochs?|offset|start|end|len\w*|time|correct|ptr|size|shape|dims?|channels|planes|names?|str|msg|text)(_|$)"
)
# The calls that load a module, and those that pick a class, by a name that only a run knows.
LOADS_BY_NAME = frozenset(
    "import_module __import__ spec_from_file_location load_source run_path exec instantiate locate "
    "load_module LightningCLI from_pretrained".split()
)
PICKS_BY_NAME = frozenset("getattr eval globals locals vars __dict__ __subclasses__".split())
REGISTERS = re.compile(r"(?i)regist(?!er_(buffer|parameter|\w*hook))")
_WORDS = re.compile(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*")
_FILLERS = frozenset("self optimizer optimiser optim opt net model parameters params".split())


def words_of(name: str) -> set[str]:
    """Those that may tell one network from another: `d` for `optimizer_D` and for `netD`."""
    return {each.lower() for each in _WORDS.findall(name)} - _FILLERS
