"""Whether a loop may run on many ranks, under checkpoints, or with hooks on its updates.

The analysis tries only some options and callers, and a launcher wraps models where it cannot see.
So this goes by what the program's files name anywhere, whether or not that code was run.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from autofix.analysis.domain.scopes import Module
from autofix.analysis.domain.values import Package
from autofix.analysis.execution.modules import Modules
from autofix.analysis.training.trace import AbstractTrace
from autofix.source.errors import SourceError

_LAUNCHERS = (
    "accelerate bagua byteps catalyst colossalai composer deepspeed detectron2 fairscale horovod "
    "ignite lightning lightning_fabric megatron mmcv mmengine pytorch_lightning ray.train "
    "smdistributed torch_xla torchtnt"
).split()
# Each is searched for in the dotted names of a file, with its imports spelled out.
_SIGNS = {
    "ranks": re.compile(
        rf"^({'|'.join(_LAUNCHERS)})\b|^torch\.distributed\b|(Distributed|Sharded)DataParallel"
    ),
    "checkpoints": re.compile(r"utils\.checkpoint\b|CheckpointFunction|checkpoint_wrapper"),
    "hooks": re.compile(
        r"register_(step_(pre|post)|post_accumulate_grad)_hook|optimizer_step_\w+_hook"
    ),
}
# A file with none of these has no sign, and need not be parsed.
_WORDS = re.compile(
    "|".join([*_LAUNCHERS, r"\bray\b|distributed|DataParallel|heckpoint|_hook"]).encode()
)
_LOADS_BY_NAME = re.compile(r"^(importlib|runpy|hydra|__import__|exec|eval)\b")


@dataclass(frozen=True, slots=True)
class Sign:
    path: str
    node: ast.stmt | ast.expr
    name: str


@dataclass(frozen=True, slots=True)
class Deployment:
    """The first sign of each, if there is any."""

    ranks: Sign | None = None
    checkpoints: Sign | None = None
    hooks: Sign | None = None


class Deployments:
    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._names = cache(self._names_in)

    def of(self, trace: AbstractTrace, script: str | None) -> Deployment:
        """`script` is the file, if it holds the loop and was run from its top."""
        ran = dict.fromkeys(each.module.path for each in trace.executions)
        paths = dict.fromkeys([*ran, *self._modules.project.files])
        signs = [(kind, sign) for path in paths for kind, sign in self._signs_in(path)]
        if signs and script and (program := self._program(script)) is not None:
            signs = [each for each in signs if each[1].path in program or each[1].path in ran]
        signs += (
            ("ranks", Sign(each.at.module.path, each.node, each.name))
            for each in trace.unresolved
            if each.may_wrap
        )
        return Deployment(**dict(reversed(signs)))

    def _signs_in(self, path: str) -> Iterator[tuple[str, Sign]]:
        for sign in self._names(path) if self._has_text(path, _WORDS) else ():
            yield from ((kind, sign) for kind, each in _SIGNS.items() if each.search(sign.name))

    def _program(self, script: str) -> set[str] | None:
        """The files that a script imports. None if it may import any, or may be imported."""
        found, pending = {script}, [script]
        while pending:
            path = pending.pop()
            if any(_LOADS_BY_NAME.match(each.name) for each in self._names(path)):
                return None
            fresh = self._imported_by(path) - found
            found |= fresh
            pending += fresh
        stem = re.escape(re.split(r"[/\\]", script)[-1].partition(".")[0]).encode()
        mention = re.compile(rb"(import|from)\b[^\n]*\b%b\b|\b%b,?\s*\)?\s*\n" % (stem, stem))
        others = (each for each in self._modules.project.files if each not in found)
        users = (each for each in others if self._has_text(each, mention))
        return None if any(script in self._imported_by(each) for each in users) else found

    def _imported_by(self, path: str) -> set[str]:
        found = set()
        for sign in self._names(path):
            if isinstance(sign.node, (ast.Import, ast.ImportFrom)):
                level, parts = getattr(sign.node, "level", 0), sign.name.lstrip(".").split(".")
                for size in range(1, len(parts) + 1):
                    target = self._modules.resolve(path, ".".join(parts[:size]), level)
                    found |= {target.path} if type(target) is Package else set()
        return {each for each in found if self._modules.project.owns(each)}

    def _has_text(self, path: str, pattern: re.Pattern[bytes]) -> bool:
        try:
            return pattern.search(self._modules.project.data(path)) is not None
        except SourceError:
            return False

    def _names_in(self, path: str) -> list[Sign]:
        try:
            return list(_dotted_names(self._modules.load(path)))
        except SourceError:  # A folder, or a file that cannot run.
            return []


def _dotted_names(module: Module) -> Iterator[Sign]:
    imported: dict[str, str] = {}
    nodes = list(ast.walk(module.tree))
    for node in nodes:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            source = "." * getattr(node, "level", 0) + (getattr(node, "module", None) or "")
            for alias in node.names:
                name = f"{source}.{alias.name}" if source.strip(".") else source + alias.name
                if alias.asname or source:
                    imported[alias.asname or alias.name] = name
                yield Sign(module.path, node, name)
    for node in nodes:
        if isinstance(node, ast.Attribute):
            yield Sign(module.path, node, _spelled_out(node, imported))
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            if _LOADS_BY_NAME.match(node.func.id) or "DataParallel" in node.func.id:
                yield Sign(module.path, node, node.func.id)


def _spelled_out(node: ast.expr, imported: dict[str, str]) -> str:
    """A variable is left out, since `ray.origin` need not be of the package."""
    if isinstance(node, ast.Attribute):
        return f"{_spelled_out(node.value, imported)}.{node.attr}"
    name = getattr(node, "id", "")
    return imported.get(name, name if name == "torch" else "")
