"""Whether code that no run reached may rely on a write that a fix stops. The prover says."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from autofix.index.project import Index
from autofix.index.scopes import File, FunctionNode
from autofix.ownership.answer import PROVED, Answer
from autofix.ownership.arguments import parameters
from autofix.ownership.prover import Prover
from autofix.source.project import Project
from autofix.verify.protocol import Argument
from autofix.verify.verdict import Verdict
from autofix.verify.versions import Pair


def with_proof(verdict: Verdict, proof: Answer) -> Verdict:
    """A difference in an argument is none if it is proved that no caller looks."""
    if verdict.answer.in_argument is None or proof != PROVED:
        return verdict
    found = replace(verdict.verification, status="verified", reason=None)
    return replace(verdict, verification=found)


class Reliance:
    """For a person's fix, which comes with no proof."""

    def __init__(self, old: Project, new: Project) -> None:
        self._old, self._new = Index(old, {}), Index(new, {})
        self._provers: dict[File, Prover] = {}

    def settled(self, verdict: Verdict) -> Verdict:
        answers = (each for argument in verdict.answer.stopped for each in self._of(argument))
        doubt = next((each for each in answers if each != PROVED), None)
        if doubt is None:
            return with_proof(verdict, PROVED) if verdict.answer.stopped else verdict
        if verdict.verification.status != "verified":
            return verdict
        found = replace(verdict.verification, status="unverified", reason=_reason(doubt))
        return replace(verdict, verification=found)

    def of_dropped_flags(self, path: str, pair: Pair) -> str | None:
        """Why a layer may not go without the `inplace=True` that it had."""
        old, new = self._old.file(path), self._new.file(path)
        if old is None or new is None:
            return None
        prover = self._prover(self._old, old)
        before = self._flags(prover, old, pair.before.lines, pair.rows)
        after = self._flags(self._prover(self._new, new), new, pair.after.lines, pair.rows)
        answers = (prover.may_drop_flag(old, each) for each in before if len(after) < len(before))
        return next((_reason(each) for each in answers if each != PROVED), None)

    def _flags(
        self, prover: Prover, file: File, rows: list[int], changed: frozenset[int]
    ) -> list[ast.Constant]:
        constants = (each for each in ast.walk(file.tree) if isinstance(each, ast.Constant))
        flags = (e for e in constants if e.value is True and rows[e.lineno - 1] in changed)
        return [each for each in flags if prover.sets_inplace(file, each)]

    def _of(self, argument: Argument) -> Iterator[Answer]:
        file = self._new.file(argument.path)
        for scope in file.scopes.values() if file else ():
            is_named = scope.name == argument.function.rpartition(".")[2]
            owner = [each.name for each in scope.outwards() if each.is_class][:1]
            is_owned = not owner or owner[0] in argument.function.split(".")
            if is_named and is_owned and isinstance(scope.node, FunctionNode):
                for each in parameters(scope.node.args):
                    if each.arg == argument.name:
                        yield self._prover(self._new, scope.file).is_given_up(scope, each)

    def _prover(self, index: Index, file: File) -> Prover:
        return self._provers.setdefault(file, Prover(index, file))


def _reason(answer: Answer) -> str:
    stops = f"the fix stops a write, and is right only if {answer.assumption}"
    return f"{stops}; check that, or pass --run with a command that shows it"
