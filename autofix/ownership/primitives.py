"""What torch, NumPy and Python's builtins do with the memory of their arguments.

Most of it is read from the measured table. A function that is in neither place is unresolved.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from autofix.optable.table import Operation, operation, raw_table, shared_methods


@dataclass(frozen=True, slots=True)
class Primitive:
    """It keeps none of its arguments, except as autograd saves them."""

    name: str
    returns: tuple[Any, ...] = ("tensor",)
    """Each is `tensor`, `array`, `other` for plain data, `same` for the type of the first operand,
    `pieces`, `unknown`, or a tuple of those."""
    aliases: Literal["", "first", "any", "only"] = ""
    """Which operand it may return the memory of. `only` is one that stands alone."""
    is_view: bool = False
    """It aliases in an ordinary call, and not only in a corner case."""
    writes: bool = False
    flag: int | None = None
    """The position of `inplace` among its arguments, or among those of its constructor."""
    has_graph: bool = True
    tensors: frozenset[int | str] = frozenset()
    """The positions and names of the arguments that have to be tensors."""
    written: frozenset[int | str] = frozenset()
    """Those that it may write in passing, such as running statistics."""

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def is_computed(self) -> bool:
        """It stands for any member of its namespace."""
        return self.name.endswith(ANY)


ANY = "*"
"""Ends the name of a member that was looked up by a computed name, after its known start."""

# Attributes of a tensor, by what they give.
DESCRIPTIONS = frozenset("shape dtype device ndim is_cuda is_sparse layout requires_grad".split())
VIEW_ATTRIBUTES = frozenset("T mT H mH real imag data values indices".split())
# Methods that a tensor shares with a module.
MOVES = frozenset("to cuda cpu float half double bfloat16 type requires_grad_".split())

# The last row are methods of a custom function's context, whose type is never known.
_READ = """
    len print isinstance issubclass int float bool str repr range hasattr format any all callable
    slice ord chr divmod Tensor.item Tensor.backward Tensor.ndimension Tensor.nelement
    Tensor.is_contiguous Tensor.is_floating_point Tensor.is_complex Tensor.get_device
    torch.is_tensor torch.is_floating_point torch.is_complex torch.finfo torch.iinfo torch.device
    torch.Size torch.save torch.manual_seed torch.no_grad torch.enable_grad torch.inference_mode
    torch.set_grad_enabled torch.autocast torch.amp.autocast torch.cuda.amp.autocast torch._assert
    torch.autograd.backward torch.jit.is_scripting torch.jit.is_tracing torch.is_grad_enabled
    torch.cuda.is_available torch.testing.assert_close torch.nn.utils.clip_grad_norm_ warnings.warn
    Tensor.save_for_backward Tensor.mark_dirty Tensor.mark_non_differentiable
""".split()
_MAKE = """
    Tensor.new_tensor Tensor.unique torch.range torch.istft torch.spmm torch.sparse.mm
    torch.nn.utils.rnn.pad_sequence torch.nn.utils.rnn.pad_packed_sequence
""".split()
_CAST = """
    Tensor.cuda Tensor.type Tensor.bfloat16 Tensor.long Tensor.int Tensor.bool Tensor.byte
    Tensor.short Tensor.pin_memory torch.Tensor torch.FloatTensor torch.LongTensor
    torch.cuda.FloatTensor torch.ByteTensor torch.BoolTensor Tensor.new
""".split()
_VIEW = "torch.autograd.Variable torch.nn.Parameter torch.nn.parameter.Parameter".split()
_BY_HAND = {
    **{name: Primitive(name, ("other",)) for name in _READ},
    **{name: Primitive(name) for name in _MAKE},
    **{name: Primitive(name, aliases="first") for name in _CAST},
    **{name: Primitive(name, aliases="first", is_view=True) for name in _VIEW},
    **{name: Primitive(name, ("same",)) for name in ("abs", "round", "pow")},
    "torch.load": Primitive("torch.load", ("unknown",)),
    **{
        name: Primitive(name, ("same",), "first")
        for name in ("einops.rearrange", "einops.repeat", "einops.reduce")
    },
    "einops.einsum": Primitive("einops.einsum", ("same",), "only"),
    "torch.sparse_coo_tensor": Primitive("torch.sparse_coo_tensor", aliases="any", is_view=True),
    "torch.from_numpy": Primitive("torch.from_numpy", aliases="first", has_graph=False),
    "Tensor.tolist": Primitive("Tensor.tolist", ("array",)),
    "Tensor.numpy": Primitive("Tensor.numpy", ("other",), "first", is_view=True),
    "Tensor.requires_grad_": Primitive("Tensor.requires_grad_", aliases="first", is_view=True),
    "Tensor.resize_": Primitive("Tensor.resize_", aliases="first", is_view=True, writes=True),
    "torch.autograd.grad": Primitive("torch.autograd.grad", ("pieces",), has_graph=False),
    "torch.nn.utils.rnn.pack_padded_sequence": Primitive("pack_padded_sequence", ("unknown",)),
}
_BY_HAND["torch.nn.utils.rnn.pad_packed_sequence"] = Primitive("pad", (("tensor", "tensor"),))
_SPELLINGS = (
    ("torch.nn.functional.", "F."),
    ("torch.Tensor.", "Tensor."),
    ("torch.functional.F.", "F."),
)
# The classes of `torch.nn` that the table leaves out.
_CONTAINERS = """
    Container DataParallel ModuleDict ModuleList ParameterDict ParameterList RNNBase RNNCellBase
    Sequential Buffer UninitializedBuffer UninitializedParameter
""".split()
# Their results may view or be any argument.
_VIEW_ANY = ("broadcast_tensors", "meshgrid", "atleast_1d", "atleast_2d", "atleast_3d")


@cache
def function(dotted: str) -> Primitive | None:
    """By its full name, or as `Tensor.method`."""
    name = next((b + dotted[len(a) :] for a, b in _SPELLINGS if dotted.startswith(a)), dotted)
    family, _, last = name.rpartition(".")
    if name in _BY_HAND:
        return _BY_HAND[name]
    if family == "math":
        return Primitive(name, ("other",))
    if family == "torch.nn.init":
        return Primitive(name, aliases="first", is_view=True, writes=True)
    if last.endswith(ANY) and family in ("torch", "F"):
        return Primitive(name, ("unknown",), "any", writes=True)
    if name.startswith("numpy.") and last.islower():
        return Primitive(name, ("array",), "any")
    entry = operation(name) if family in ("torch", "F", "Tensor") or "torch." in family else None
    return _from_table(entry, entry.forms[0].params) if entry else None


@cache
def layer(dotted: str) -> Primitive | None:
    """What a call of an instance of this class does."""
    name = dotted.rpartition(".")[2]
    if dotted.startswith("einops.layers.torch.Re"):
        return Primitive(name, aliases="first")
    if not dotted.startswith("torch.nn."):
        return None
    if dotted == f"torch.nn.{name}" and name.endswith(ANY):
        return _alike(name.removesuffix(ANY)) or Primitive(f"nn.{ANY}", aliases="first", flag=0)
    entry = operation(f"nn.{name}")
    return _from_table(entry, entry.constructor) if entry else None


def _alike(start: str) -> Primitive | None:
    """What the layers whose names start so all do, as for `getattr(nn, f"Conv{dims}d")`."""
    names = [each for each in raw_table()["entries"] if each.startswith(f"nn.{start}")]
    if any(each.startswith(start) for each in _CONTAINERS):
        return None
    layers = filter(None, (layer(f"torch.{each}") for each in names))
    found = {replace(each, name=f"nn.{start}") for each in layers}
    return found.pop() if len(found) == 1 else None


def proves_a_tensor(method: str) -> bool:
    """No array, container or module has it. An array's `size` is a number."""
    is_shared = (method in shared_methods() and method != "size") or method in MOVES
    return not is_shared and function(f"Tensor.{method}") is not None


def _from_table(entry: Operation, options: tuple[str, ...]) -> Primitive:
    last = entry.name.rpartition(".")[2]
    forms = [each for each in entry.forms if "inplace" not in each.flags] or list(entry.forms)
    outputs = [output for form in forms for output in form.outputs]
    is_view = any(each.alias for each in outputs)
    writes = last.endswith("_") and not last.endswith("__")
    required = frozenset.intersection(*(each.tensors for each in forms)) - {"tensors"}  # A list.
    written = {name for form in forms if not form.flags for name in form.writes}
    written |= {name for name in forms[0].params if name.startswith("running_")}
    found = Primitive(
        entry.name,
        returns=tuple(dict.fromkeys(_frozen(each.returns) for each in forms)),
        is_view=is_view or writes,
        writes=writes,
        flag=options.index("inplace") if "inplace" in options else None,
        has_graph=bool(entry.weights) or any(each.grad for each in outputs),
        tensors=_places(forms[0].params, required),
        written=_places(forms[0].params, frozenset(written)),
    )
    if is_view or writes or entry.may_alias:
        which: Any = "only" if last == "einsum" else "any" if last in _VIEW_ANY else "first"
        return replace(found, aliases=which)
    return found


def _places(parameters: tuple[str, ...], names: frozenset[str]) -> frozenset[int | str]:
    return names.union(parameters.index(each) for each in names if each in parameters)


def _frozen(structure: Any) -> Any:
    return tuple(map(_frozen, structure)) if isinstance(structure, list) else structure
