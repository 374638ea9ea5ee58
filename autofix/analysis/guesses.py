"""Every guess that the analysis makes from a name or from text, where the code does not tell."""

import ast
import os
import re

from autofix.analysis.values import Site

# A parameter that holds a number.
NUMBER_NAME = re.compile(r"(dim|axis|i|j|n|t|idx|step|epoch|\w+_(dim|size|idx)|(num|n)_\w+)$")
# A parameter that holds a list of numbers.
LIST_OF_NUMBERS_NAME = re.compile(r"(\w+_)?parents$")
# A parameter that holds data, as opposed to what a model computes.
DATA_NAME = re.compile(r"(.*_)?(mask|label|target|id|index|indice|length|batch|gt)(e?s)?$")
# A parameter that holds a config object.
SETTINGS_NAMES = ("config", "cfg", "args", "opt", "opts", "options", "hparams")
# A method that is worth running although it writes nothing itself.
TRAINING_METHOD = re.compile(r"step|loss|train|learn|update|code")
# A function that runs without a backward pass, unless a caller shows one.
INFERENCE_NAME = re.compile(
    r"(?i)(^|_)(predict\w*|infer\w*|eval\w*|test|val|validat\w+|generate|post_?process\w*|"
    r"pre_?process\w*|visuali[sz]e\w*|plot|draw|export|convert|load|save|init\w*|reset|merge)(_|$)"
)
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
# Words that pair a model with its optimizer, where both are built out of sight.
MODEL_WORDS = frozenset({"model", "net", "network", "module"})
OPTIMIZER_WORDS = frozenset({"opt", "optim", "optimizer", "optimiser", "solver"})
ROLE_ABBREVIATIONS = {"discriminator": "d", "disc": "d", "dis": "d", "generator": "g", "gen": "g"}
_NAMES_A_DEVICE = re.compile(r"(?i)cuda|device|gpu|accelerat|lightning")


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
# Text that may write in place.
WRITES = re.compile(r"[-+*/]= |\] = |\.[a-z]\w*[^\W_]_\(|\bout=")
# A decorator that neither keeps nor reuses what passes through it.
TRANSPARENT_DECORATOR = re.compile(
    r"script|export|unused|ignore|compile|disable|autocast|custom_[fb]wd|enable_grad|wrap$|abstract|"
    r"override|overload|final|docstring|deprecat|regist|typecheck|can_return_tuple|kernel|notrace"
)
_SAYS_IN_PLACE = re.compile(r"(?i)\bin[- ]place\b")


def promises_a_write(function: ast.AST) -> bool:
    """Whether its name or its docstring tells callers that it changes its argument."""
    if not isinstance(function, ast.FunctionDef):
        return False
    name, summary = function.name, (ast.get_docstring(function) or "").partition("\n\n")[0]
    marked = (name.endswith("_") and not name.endswith("__")) or "inplace" in name
    return marked or _SAYS_IN_PLACE.search(summary) is not None


def is_test(path: str) -> bool:
    name = os.path.basename(path)
    return name.startswith("test_") or name.endswith(("_test.py", "_tests.py"))
