"""Every guess that the analysis makes from a name or from text, where the code does not tell."""

import ast
import os
import re
from functools import lru_cache

from autofix.analysis.values import Site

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
# `evaluate_energy` may compute a formula, so such a name needs a sign of inference in the body.
EVALUATES, SIGN_OF_INFERENCE = "evaluate_", re.compile(r"\.(eval|item|cpu|numpy)\(|loader|metric")
# The call of a norm layer, in backquotes, which ends in no activation.
NORM_NAME = re.compile(r"[`.](\w+_)?(norm|bn|ln)\d*`")
# An option that takes an activation.
ACTIVATION_NAME = re.compile(r"(^|_)(act|activation|nonlin\w*)(_|$)")
# The text of a function that builds a graph, whatever its name says.
BUILDS_A_GRAPH = re.compile(r"enable_grad|requires_grad_\(\)|requires_grad=True|return \w*loss\b")
# The text of a function that matters although it runs under `no_grad`.
TRAINS_OR_UPDATES = re.compile(r"backward\(|parameters\(\)")
# The text of code that may hand a model to a training loop, and the words of its file.
# Each pattern starts with a literal, which lets the regex engine skip ahead quickly.
STARTS_TRAINING = (
    re.compile(r"backward\((?<=\.backward\()"),
    re.compile(r"grad\((?<=\.grad\()"),
    re.compile(r"optim\.[A-Z]"),
    re.compile(r"rain(?:(?<=\btrain)|(?<=_train)|(?<=Train))(er|ing)?(_\w+)?\((?!\)|False|mode)"),
    re.compile(r"fit\((?<=\bfit\()"),
)
TRAINING_WORDS = ("backward", "autograd", "optim", "fit", "train", "Trainer")
# The text of a function that computes with tensors.
COMPUTES = re.compile(
    r"def (forward|__call__)|loss|\bF\.|torch\.(?!nn|load|save|jit|hub|no_grad)[a-z]\w*\("
)
# The text of a function in which `x[key] = value` is more likely to fill a dict than a tensor.
USES_A_DICT = re.compile(
    r"_dict\b|\bdict\(|\.__name__|\.(items|keys|get|pop|setdefault)\(|kwargs\["
)
# Text that shows tensors in a file that does not import torch.
HANDLES_TENSORS = re.compile(r"[( ]dim=|keepdim=|\.(unsqueeze|detach|softmax|sigmoid|[a-z]+_)\(")
# A step of an optimizer, as opposed to one of an environment or a sampler.
STEPS_AN_OPTIMIZER = re.compile(r"\.step\(\s*([\w.]*opt\w*|closure)?\s*\)")
# Text before a write that may be to the weights of a given model.
LISTS_WEIGHTS = "parameters()"
# Part of the name of a method that a constructor calls to fill its weights.
INITIALISES = "init"
# Annotations of a tensor, and of what is none.
TENSOR_ANNOTATION = re.compile(r"(Optional\[)?(torch\.)?(\w*)Tensor\]?( ?\| ?None)?$")
PLAIN_ANNOTATION = re.compile(
    r"(Optional\[)?(int|float|str|bool|np\.ndarray|numpy\.ndarray)\]?( ?\| ?None)?$"
)
# The methods that a trainer calls on a model.
CALLED_BY_A_TRAINER = ("training_step", "forward")
# Methods that return their arguments, each with a word of the name that it is called on.
HANDS_BACK = {
    **dict.fromkeys(("prepare", "prepare_model", "prepare_optimizer", "unwrap_model"), "accel"),
    **dict.fromkeys(("setup", "setup_module", "setup_optimizers"), "fabric"),
    "initialize": "amp",
}
# The attributes of a layer out of sight that hold its parameters.
PARAMETER_NAMES = ("weight", "bias")
# The text of a file in which those may be frozen.
FREEZES = re.compile(r"requires_grad(?:(?<=\.requires_grad) *= *|_\()False")
# The keys of a config that name what to build, and those that hold its arguments.
KIND_KEYS = ("_target_", "target", "class_path", "type", "class", "class_name", "name", "NAME")
ARGUMENTS_KEYS = ("params", "init_args", "kwargs", "args")
# Under these the arguments are built as well.
RECURSIVE_KEYS = ("_target_", "class_path")
# A function that builds what a config describes, and one that loads a config file.
FACTORY_NAME = re.compile(r"(?i)build|instantiate|initiali[sz]e|from_(dict|cfg|config)|create|make")
LOADS_A_CONFIG = re.compile(r"(?i)^(yaml|json|omegaconf)\.(safe_|full_|unsafe_)?load$")
CONFIG_FILE_NAME = re.compile(r"""["'](?:\./)?([\w./-]+\.(?:ya?ml|json))["']""")
# A table and a function without source that give an activation by its name.
ACTIVATION_TABLE = re.compile(r"\.ACT(2FN|IVATIONS?)$")
MAKES_AN_ACTIVATION = re.compile(r"^get_activation$")
# A function whose result is backpropagated.
BACKPROPAGATED_NAME = re.compile(r"forward|__call__|step|loss|train")
# Text that may reach a parameter.
TOUCHES_WEIGHTS = re.compile(r"\.(weight|bias)|requires_grad|parameters\(")
# A line whose positional `True` may be `inplace`.
TAKES_A_FLAG = re.compile(r"(?i)(lu6?|dropout\w*|hard\w+|threshold|mish|act\w*)\(.*(?<!=)True")
# The text of a decorator that writes, or that switches autograd off.
DECORATOR_MATTERS = re.compile(r"[-+*/]= |\] = |\.[a-z]\w*[^\W_]_\(|no_grad|inference_mode")
# A definition under a decorator that enters it into a registry, with its key.
REGISTERED = re.compile(
    rb"""@[\w.]*(?i:regist)[\w.]*(?:\((?:\s*(?:\w+=)?["']([^"'\n]+)["'])?[^\n]*)?\s*\n"""
    rb"""(?:@[^\n]*\n)*(?:class|def) (\w+)"""
)
# A tensor that a loss compares with, and is not meant to train.
REFERENCE_NAME = re.compile(
    r"(?i)(?<![a-z])(old|prev(ious)?|past|last|fixed|frozen|ref(erence)?|target|baseline|teacher|"
    r"adv(antage)?|return|gae|delta)s?(?![a-z])|(?<![a-z])old"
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
# Words that pair a model with its optimizer, where both are built out of sight.
MODEL_WORDS = frozenset({"model", "net", "network", "module"})
OPTIMIZER_WORDS = frozenset({"opt", "optim", "optimizer", "optimiser", "solver"})
ROLE_ABBREVIATIONS = {"discriminator": "d", "disc": "d", "dis": "d", "generator": "g", "gen": "g"}
_NAMES_A_DEVICE = re.compile(r"(?i)cuda|device|gpu|accelerat|lightning")


_WEIGHTED = re.compile(
    r"(?i)(model|module|net|encoder|decoder|layer|block|conv(\dd)?|linear|fc|proj|norm(\dd)?|attn|"
    r"attention|mlp|head|embedding|backbone|transformer)\d*$"
)
_LAYER_WORD = re.compile(rf"{_WEIGHTED.pattern}|^(conv|dense|emb|classifier|bn|base)")


_SLICES = re.compile(r"\[(\.\.\.|:)|, ?:|[*/]= |\.(data|grad|weight|step)\b|inplace|\bout=")


def only_keeps_books(text: str) -> bool:
    """A function that handles dicts, with no sign of a tensor. Its writes are to those dicts."""
    signs = (_SLICES, COMPUTES, HANDLES_TENSORS)
    return bool(USES_A_DICT.search(text)) and not any(each.search(text) for each in signs)


def names_a_layer(name: str) -> bool:
    """Whether an attribute or a class is named like a layer with weights."""
    return bool(_WEIGHTED.search(name)) and not re.search(r"(?i)drop|pool|^_?(get|run|call)_", name)


def stands_for_a_layer(expression: str) -> bool:
    """`model.head`, `self.layers[i]`, or the `m` of a loop over modules."""
    words = re.findall(r"[A-Za-z]\w*", re.sub(r"\[[^]]*\]", "", expression))
    parts = (each.removesuffix("s") for word in words for each in word.split("_"))
    return words[:1] in (["m"], ["mi"]) or any(map(_LAYER_WORD.search, parts))


def makes_a_layer(dotted: str) -> bool:
    name = dotted.removesuffix(".from_pretrained").rpartition(".")[2]
    return name[:1].isupper() and names_a_layer(name) and not dotted.startswith("torch.")


def holds_only_optimizers(text: str) -> bool:
    """A file of optimizers and their helpers, which run without a graph."""
    return "Optimizer):" in text and ".backward(" not in text and "def forward" not in text


_KIND_ENTRY = re.compile(
    rb"""\b(?:%b)["']? *[:=] *["']?(?:[\w.]*\.)?\Z""" % "|".join(KIND_KEYS).encode()
)


def has_config_entry(data: bytes, name: bytes) -> bool:
    """An entry of a config, in Python or YAML, that names a definition."""
    for match in re.finditer(rb"%b(?![\w.(])" % name, data):
        line = data.rfind(b"\n", 0, match.start()) + 1
        if _KIND_ENTRY.search(data, max(line, match.start() - 300), match.start()):
            return True
    return False


def annotated_as(text: str, parameter: str) -> str | None:
    """The class that a file gives a parameter of this name elsewhere."""
    found = re.search(rf"{parameter}: (?<=[\s(]{parameter}: )([A-Z]\w+)[,)\n]", text)
    return found[1] if found else None


def trains_on_the_cpu(text: str) -> bool:
    """A file that calls `backward()` itself, and never mentions a device."""
    return ".backward(" in text and not _NAMES_A_DEVICE.search(text)


def is_under_no_sync(site: Site) -> bool:
    module, node = site
    return "no_sync" in module.source.text and any(
        each.lineno <= node.lineno <= (each.end_lineno or 0)
        and any("no_sync" in ast.unparse(item) for item in each.items)
        for each in ast.walk(module.tree)
        if isinstance(each, ast.With)
    )


# A script that runs its model in more than one precision.
MIXED_PRECISION = re.compile(
    rb"autocast\(|\.half\(\)|\.bfloat16\(\)|amp\.initialize|mixed_precision|"
    rb"precision\s*=\s*(?!32)|\b(fp|bf)16\s*="
)
# A class that leaves a method to its subclasses.
HAS_ABSTRACT_METHOD = re.compile(r"NotImplementedError|abstractmethod")
# Text that may write in place.
WRITES = re.compile(r"[-+*/]= |\] = |\.[a-z]\w*[^\W_]_\(|\bout=")


def is_test(path: str) -> bool:
    name = os.path.basename(path)
    return name.startswith("test_") or name.endswith(("_test.py", "_tests.py"))


@lru_cache(maxsize=256)
def starts_training(text: str) -> bool:
    return any(each.search(text) for each in STARTS_TRAINING)
