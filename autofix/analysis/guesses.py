"""Every guess that the analysis makes from identifiers, where the code does not tell."""

import ast
import os
import re

from autofix.index.facts import Facts, dotted, is_constant
from autofix.index.scopes import last_name

# A parameter that holds a number.
NUMBER_NAME = re.compile(r"(dim|axis|i|j|n|t|idx|step|epoch|\w+_(dim|size|idx)|(num|n)_\w+)$")
# What grows as training goes on.
COUNTS = re.compile(r"step|iter|epoch|episode|^len\(.*(memory|buffer)")
# A parameter that holds data, as opposed to what a model computes.
DATA_NAME = re.compile(r"(.*_)?(mask|label|target|id|index|indice|length|batch|gt)(e?s)?$")
# A parameter that holds a config object.
SETTINGS_NAMES = ("config", "cfg", "args", "opt", "opts", "options", "hparams")
# A method that is worth running although it writes nothing itself.
TRAINING_METHOD = re.compile(r"step|loss|train|learn|update|code")
# A function that runs without a backward pass, unless a caller shows one.
INFERENCE_NAME = re.compile(
    r"(?i)(^|_)(predict\w*|infer\w*|eval|evaluat(e$|ion)|test|val|validat\w+|generate|post_?process\w*|"
    r"pre_?process\w*|visuali[sz]e\w*|plot|draw|export|convert|load|save|init\w*|reset)(_|$)"
)
# The call of a norm layer, in backquotes, which ends in no activation.
NORM_NAME = re.compile(r"[`.](\w+_)?(norm|bn|ln)\d*`")
# An option that takes an activation.
ACTIVATION_NAME = re.compile(r"(^|_)(act|activation|nonlin\w*)(_|$)")
# An activation whose backward reads its result.
KEEPS_ITS_RESULT = re.compile(r"(?i)(^|\.)(relu|sigmoid|tanh|softmax)$")
# What holds the name of one of torch's layers or functions, where that is no activation.
NO_ACTIVATION = re.compile(r"(?i)norm|bn|pool|conv|pad|drop|loss|crit|rnn|cell|reduc|agg|op$")
# Part of the name of a method that a constructor calls to fill its weights.
INITIALISES = "init"
# Annotations of a tensor, and of what is none.
TENSOR_ANNOTATION = re.compile(r"(Optional\[)?(torch\.)?(\w*)Tensor\]?( ?\| ?None)?$")
PLAIN_ANNOTATION = re.compile(
    r"(Optional\[)?(int|float|str|bool|np\.ndarray|numpy\.ndarray)\]?( ?\| ?None)?$"
)
# Keywords that NumPy's methods do not take.
TENSOR_KEYWORDS = ("dim", "keepdim")
# A layer from a caller that may well keep nothing of its input.
KEEPS_NO_INPUT = re.compile(r"(?i)drop|pool|act|relu|nonlin|pad|sampl|resize|skip|shortcut|ident")
# The methods that a trainer calls on a model.
CALLED_BY_A_TRAINER = ("training_step", "forward")
# Methods that return their arguments, each with a word of the name that it is called on.
HANDS_BACK = {
    **dict.fromkeys(("prepare", "prepare_model", "prepare_optimizer", "unwrap_model"), "accel"),
    **dict.fromkeys(("setup", "setup_module", "setup_optimizers"), "fabric"),
    "initialize": "amp",
}
# The attributes of an unresolved layer that hold its parameters.
PARAMETER_NAMES = ("weight", "bias")
# The keys of a config that name what to build, and those that hold its arguments.
KIND_KEYS = ("_target_", "target", "class_path", "type", "class", "class_name", "name", "NAME")
ARGUMENTS_KEYS = ("params", "init_args", "kwargs", "args")
# Under these the arguments are built as well.
RECURSIVE_KEYS = ("_target_", "class_path")
# A function that builds what a config describes, and one that loads a config file.
FACTORY_NAME = re.compile(r"(?i)build|instantiate|initiali[sz]e|from_(dict|cfg|config)|create|make")
LOADS_A_CONFIG = re.compile(r"(?i)^(yaml|json|omegaconf)\.(safe_|full_|unsafe_)?load$")
CONFIG_FILE_NAME = re.compile(r"(?:\./)?([\w./-]+\.(?:ya?ml|json))")
# A function whose result is backpropagated.
BACKPROPAGATED_NAME = re.compile(r"forward|__call__|step|loss|train")
# A decorator that enters a definition into a registry.
REGISTERS = re.compile(r"(?i)regist")
# A tensor that a loss compares with, and is not meant to train.
REFERENCE_NAME = re.compile(
    r"(?i)(?<![a-z])(old|prev(ious)?|past|last|fixed|frozen|ref(erence)?|target|baseline|teacher|"
    r"adv(antage)?|return|gae|delta)s?(?![a-z])|(?<![a-z])old"
)
# A package or a builtin that leaves the state of a model as it is.
ONLY_LOOKS = ("torch", "print", "len", "str")
# What holds a loss.
LOSS_NAME = re.compile(r"loss")
# A loss function.
CRITERION_NAME = re.compile(r"criterion|loss_f(n|unc)")
# A gradient scaler, a loss or a distribution, none of which detaches what it is given.
PASSES_A_GRADIENT = re.compile(
    rf"^(scale|sum|log_prob|rsample|entropy|Normal|Categorical|Bernoulli)$|{CRITERION_NAME.pattern}"
)
# A call that gives other data each time.
DRAWS_DATA = re.compile(r"(^|\.)(next\w*|pop\w*|step|reset|read|(get|sample|fetch)_\w*batch)$|"
                        r"random\.|(buffer|memory|replay)\w*\.sample")  # fmt: skip
# What has a `step()` and is no optimizer.
SCHEDULER_NAME = re.compile(r"(?i)sched|lr|warm|decay|env|prof|timer|ema")
# A statement that hands parameters to an optimizer.
BUILDS_AN_OPTIMIZER = re.compile(r"(?i)optim|adam|sgd|rmsprop")
# A call that only reports.
LOGS = re.compile(
    r"(?i)(?<![a-z])(log(s|ger|ging)?|print|writer|wandb|meters?|tqdm|p?bar)(?![a-z])"
)

_WEIGHTED = re.compile(
    r"(?i)(model|module|net|encoder|decoder|layer|block|conv(\dd)?|linear|fc|proj|norm(\dd)?|attn|"
    r"attention|mlp|head|embedding|backbone|transformer)\d*$"
)
_MODEL = re.compile(r"(?i)(generator|discriminator|critic|actor|policy)\d*$|^(net|model)_?[a-z]$")
_LAYER_WORD = re.compile(rf"{_WEIGHTED.pattern}|^(conv|dense|emb|classifier|bn|base)")


def names_a_layer(name: str) -> bool:
    """Whether an attribute or a class is named like a layer with weights."""
    return bool(_WEIGHTED.search(name)) and not re.search(r"(?i)drop|pool|^_?(get|run|call)_", name)


def names_a_model(name: str) -> bool:
    return names_a_layer(name) or bool(_MODEL.search(name))


def stands_for_a_layer(expression: str) -> bool:
    """`model.head`, `self.layers[i]`, or the `m` of a loop over modules."""
    words = re.findall(r"[A-Za-z]\w*", re.sub(r"\[[^]]*\]", "", expression))
    parts = (each.removesuffix("s") for word in words for each in word.split("_"))
    return words[:1] == ["m"] or any(map(_LAYER_WORD.search, parts))


def makes_a_layer(dotted: str) -> bool:
    name = dotted.removesuffix(".from_pretrained").rpartition(".")[2]
    return name[:1].isupper() and names_a_layer(name) and not dotted.startswith("torch.")


def is_test(path: str, definition: str = "") -> bool:
    name = os.path.basename(path)
    is_named_so = name.startswith("test_") or definition.startswith("test_")
    return is_named_so or name.endswith(("_test.py", "_tests.py"))


# --- What a function is for

_FORWARD = frozenset({"forward", "__call__"})
_TRAINS = re.compile(r"((^|_)t|T)rain(er|ing)?(_\w+)?$|^fit$")
_OF_TORCH = re.compile(r"(^|\.)torch\.(?!nn|load|save|jit|hub|no_grad)[a-z]\w*$")


def is_for_inference(name: str, code: Facts) -> bool:
    """With no caller to say otherwise, such a function is taken to run without a backward pass."""
    return bool(INFERENCE_NAME.search(name)) and not _builds_a_graph(code)


def _builds_a_graph(code: Facts) -> bool:
    return (
        "enable_grad" in code.identifiers
        or any(not is_constant(_switch(each), False) for each in code.calls_to("requires_grad_"))
        or any(is_constant(each, True) for each in code.given_as("requires_grad"))
        or any(_first_name(each.value).endswith("loss") for each in code.every(ast.Return))
    )


def _switch(call: ast.Call) -> ast.expr | None:
    return next(iter([*call.args, *(each.value for each in call.keywords)]), None)


def _first_name(node: ast.expr | None) -> str:
    match node:
        case ast.Tuple([first, *_]) | ast.BinOp(first) | ast.Call(first) | ast.Attribute(first):
            return _first_name(first)
    return getattr(node, "id", "")


def backpropagates(code: Facts) -> bool:
    return bool(code.methods & {"backward", "manual_backward"}) or any(
        dotted(each.func).endswith("autograd.grad") for each in code.calls_to("grad")
    )


def starts_training(code: Facts) -> bool:
    """It may hand a model to a training loop. See `calling_files.py` for the search of a file."""
    return (
        bool(code.methods & {"backward", "grad"})
        or any(each.attr[0].isupper() and last_name(each.value) == "optim" for each in code.members)
        or any(map(_TRAINS.search, code.defined))
        or any(
            not _only_sets_the_mode(call)
            for name in filter(_TRAINS.search, code.called)
            for call in code.calls_to(name)
        )
    )


def _only_sets_the_mode(call: ast.Call) -> bool:
    given = _switch(call)
    is_mode = given is None or is_constant(given, False) or dotted(given) == "mode"
    return last_name(call.func) != "fit" and (
        is_mode or any(k.arg == "mode" for k in call.keywords)
    )


def computes(code: Facts) -> bool:
    """With tensors."""
    return (
        bool(code.defined & _FORWARD)
        or "F" in code.names
        or any(map(LOSS_NAME.search, code.identifiers | code.defined | code.keys))
        or (
            "torch" in code.identifiers
            and any(_OF_TORCH.search(dotted(c.func)) for c in code.calls)
        )
    )


def is_abstract(code: Facts) -> bool:
    """A class that leaves a method to its subclasses."""
    return bool(code.identifiers & {"NotImplementedError", "abstractmethod"})


def switches_autograd_off(code: Facts) -> bool:
    return bool(code.identifiers & {"no_grad", "inference_mode"}) or any(
        is_constant(_switch(each), False) for each in code.calls_to("set_grad_enabled")
    )


# --- What it writes to

_TENSOR_METHODS = frozenset({"unsqueeze", "detach", "softmax", "sigmoid"})
_DICT_METHODS = frozenset({"items", "keys", "get", "pop", "setdefault"})
_TAKES_A_FLAG = re.compile(r"(?i)(lu6?|dropout\w*|hard\w+|threshold|mish|act\w*)$")
_FLAG = re.compile(r"inplace$|max_norm")
_WRAPS_IN_DDP = ("DistributedDataParallel", "DDP")


def uses_a_dict(code: Facts) -> bool:
    """So `x[key] = value` is more likely to fill a dict than a tensor."""
    return (
        not _DICT_METHODS.isdisjoint(code.methods)
        or "dict" in code.called
        or "__name__" in code.attributes
        or any(each.endswith("_dict") for each in code.identifiers)
        or any(dotted(each.value).endswith("kwargs") for each in code.every(ast.Subscript))
    )


def handles_tensors(code: Facts) -> bool:
    """Even in a file that does not import torch."""
    return bool(code.in_place_methods or code.methods & _TENSOR_METHODS) or any(
        each.arg in TENSOR_KEYWORDS for each in code.keywords
    )


def only_keeps_books(code: Facts) -> bool:
    """A function that handles dicts, with no sign of a tensor. Its writes are to those dicts."""
    return uses_a_dict(code) and not (
        code.attributes & {"data", "grad", "weight", "step"}
        or code.given_as("out")
        or code.has(_FLAG)
        or any(isinstance(each.op, (ast.Mult, ast.Div)) for each in code.augmented)
        or any(_slices_a_tensor(each.slice) for each in code.every(ast.Subscript))
        or computes(code)
        or handles_tensors(code)
    )


def _slices_a_tensor(index: ast.expr) -> bool:
    parts = index.elts if type(index) is ast.Tuple else [index]
    return any(is_constant(n, ...) or (type(n) is ast.Slice and not n.lower) for n in parts)


def sets_a_flag(code: Facts) -> bool:
    """It may make a layer that writes in place, or a wrapper that does."""
    names = " ".join([*code.names, *code.attributes, *code.strings])
    if "inplace" in names or "max_norm" in names:
        if any(map(_FLAG.search, code.names | code.attributes | code.keys)):
            return True
    for keyword in code.keywords:
        if keyword.arg and keyword.arg.endswith(("inplace", "max_norm")):
            if not is_constant(keyword.value, False):
                return True
    return any(name.endswith(_WRAPS_IN_DDP) for name in code.called) or any(
        _TAKES_A_FLAG.search(last_name(call.func))
        for call in code.calls
        for each in call.args
        if type(each) is ast.Constant and each.value is True
    )


def calls_a_writer(code: Facts) -> bool:
    """An in-place method, a step, or a backward hook, which can make a package's write an error."""
    return (
        any(
            not dotted(call.func).endswith(f"init.{name}")
            for name in code.in_place_methods - {"requires_grad_"}
            for call in code.calls_to(name)
        )
        or bool(code.given_as("out"))
        or "step" in code.methods
        or any(name.startswith("register_full_backward_") for name in code.attributes)
    )


# --- Weights, optimizers and devices

_WEIGHTS = re.compile(r"^(weight|bias)|requires_grad|parameters$")
_OPTIM = re.compile(r"optim")
_DEVICE = re.compile(r"(?i)cuda|device|gpu|accelerat|lightning")


def touches_weights(code: Facts) -> bool:
    return any(map(_WEIGHTS.search, code.attributes)) or bool(code.given_as("requires_grad"))


def lists_of_weights(code: Facts) -> list[ast.Call]:
    names = (name for name in code.called if name.endswith("parameters"))
    return [call for name in names for call in code.calls_to(name)]


def freezes_weights(code: Facts) -> bool:
    stored = (v for target, v in code.assignments() if dotted(target).endswith(".requires_grad"))
    switched = map(_switch, code.calls_to("requires_grad_"))
    return any(is_constant(each, False) for each in (*stored, *switched))


def steps_an_optimizer(code: Facts) -> bool:
    """As opposed to an environment or a sampler."""
    given = map(_switch, code.calls_to("step") if "step" in code.methods else ())
    return any(n is None or "opt" in last_name(n) or dotted(n) == "closure" for n in given)


def trains_with_an_optimizer(code: Facts) -> bool:
    """Code that builds an optimizer may leave the steps to a helper."""
    if "step" in code.methods and any(name.endswith("backward") for name in code.called):
        return True
    return "parameters" in code.methods and code.has(_OPTIM)


def only_optimizes(code: Facts) -> bool:
    """An optimizer and its helpers, which run without a graph."""
    bases = (last_name(base) for kind in code.every(ast.ClassDef) for base in kind.bases)
    is_optimizer = any(each.endswith("Optimizer") for each in bases)
    return is_optimizer and "backward" not in code.methods and "forward" not in code.defined


def names_a_device(names: set[str]) -> bool:
    return any(map(_DEVICE.search, names))
