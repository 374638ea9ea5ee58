"""Whether code that no run reached may rely on a write that a fix stops. The prover says."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from autofix.index.project import Index
from autofix.index.scopes import File, FunctionNode, last_name
from autofix.ownership.answer import PROVED, Answer
from autofix.ownership.arguments import parameters
from autofix.ownership.prover import Prover
from autofix.portable.protocol import Argument
from autofix.source.project import Project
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
        before, after = self._prover(self._old, old), self._prover(self._new, new)
        lost = {_place(each, pair.before.lines) for each in before.in_place_calls(old)}
        lost -= {_place(each, pair.after.lines) for each in after.in_place_calls(new)}
        calls = (each for each in new.calls if _place(each, pair.after.lines) in lost)
        answers = (after.might_be_in_place(new, each) for each in calls)
        return next((_reason(each) for each in answers if each != PROVED), None)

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


def _place(call: ast.Call, rows: list[int]) -> tuple[int, str]:
    """The same in both versions."""
    return rows[call.lineno - 1], last_name(call.func)


def _reason(answer: Answer) -> str:
    stops = f"the fix stops a write, and is right only if {answer.assumption}"
    return f"{stops}; check that, or pass --run with a command that shows it"
