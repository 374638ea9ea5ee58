"""The changes of a training loop's repair, which may move, repeat and detach statements."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from autofix.portable.protocol import Job, Text
from autofix.portable.syntax.uses import call_of, callee_name
from autofix.source.file import SourceFile
from autofix.verify.changes.change import Change, Needs
from autofix.verify.changes.diff import LIBRARIES, Changes
from autofix.verify.changes.features import Feature, features
from autofix.verify.changes.normal_form import Cut, Statement
from autofix.verify.changes.version import Located, Version, bound_by
from autofix.verify.client import Worker

# The judge of a training loop sees what these do.
_TRAINING = ("backward", "zero_grad", "step", "clip_grad_norm", "clip_grad_value", "print")


def of_a_loop(changes: Changes) -> list[Change]:
    unrecorded = [*_crossings(changes), *_recomputations(changes), *_totals(changes)]
    return [*changes.in_values(may_repeat=True), *unrecorded]


def needless_cut(worker: Worker, job: Job, changes: Iterable[Change]) -> Change | None:
    """One that may act only later: on a term that has no weight yet, or on a frozen layer.

    `job` has been verified.
    """
    cuts = {each.cut.node: (each, each.cut) for each in changes if each.added and each.cut}

    def passes(other: Job) -> bool:
        return worker.verify(other).verification.status == "verified"

    if cuts and not passes(replace(job, counts_paths=True)):
        return next(iter(cuts.values()))[0]
    for change, cut in cuts.values():
        undone = _without(change.path, job.after[change.path], cut)
        if undone is not None and passes(replace(job, after={**job.after, change.path: undone})):
            return change
    return None


def _without(path: str, text: Text, cut: Cut) -> Text | None:
    source = SourceFile(path, text.code)
    word = cut.node.func if isinstance(cut.node, ast.Call) else cut.node
    if cut.kind == "requires_grad" or not isinstance(word, ast.Attribute):
        return None
    _, end = source.offsets(source.span(word))
    harmless = {"detach": "clone", "data": "real", "no_grad": "enable_grad"}[cut.kind]
    start = text.code.rindex(".", 0, end) + 1
    return replace(text, code=text.code[:start] + harmless + text.code[end:])


def _recomputations(changes: Changes) -> Iterator[Change]:
    """A value that is computed again must have all that went into it the first time."""
    added = changes.rewritten[changes.new]
    present = {(each.kind, each.key) for at in added for each in _features(at)}
    kept = {each.statement.key for each in changes.old.statements}
    for at in added:
        if at.statement.key in kept or at.statement.updates_its_target:
            continue
        earlier = {
            name: each
            for each in changes.old.statements
            if (each.path, each.statement.scope) == (at.path, at.statement.scope)
            for name in _assigned(each.statement)
            if each.statement.within[:1] == at.statement.within[:1] or each.statement.scope
        }
        pending = _assigned(at.statement)
        for name in pending:
            for each in _features(earlier.pop(name)) if name in earlier else ():
                if (each.kind, each.key) in present:
                    continue
                if each.kind == "read" and (each.key in earlier or each.key in pending):
                    pending.append(each.key)
                elif each.key.partition(".")[0] not in LIBRARIES:
                    what = f"computes `{pending[0]}` again without {each.shown}"
                    yield changes.new.change(at, what, Needs.WHOLE_SCRIPT)


def _totals(changes: Changes) -> Iterator[Change]:
    """The steps say nothing of a sum or a list that is kept for a report."""
    kept = {each.statement.key for each in changes.new.statements}
    for at in changes.rewritten[changes.old]:
        is_total = (
            isinstance(at.statement.source, ast.AugAssign) or _called(at.statement) == "append"
        )
        if is_total and at.statement.key not in kept:
            yield changes.old.change(at, "collects something else now", Needs.PROOF)


def _crossings(changes: Changes) -> Iterator[Change]:
    """Statements that change sides with a step, and that may act only in some iterations."""
    old, new = _positions(changes.old), _positions(changes.new)
    shared = [key for key in old if key in new]
    for step in (key for key in shared if _called(new[key][1].statement) == "step"):
        for key in (each for each in shared if each[:2] == step[:2]):
            at = new[key][1]
            has_crossed = (old[key][0] < old[step][0]) != (new[key][0] < new[step][0])
            if has_crossed and _may_be_rare(changes, at.statement, new[step][1].statement):
                what = "is now on the other side of a step"
                yield changes.new.change(at, what, Needs.WHOLE_SCRIPT)


def _may_be_rare(changes: Changes, statement: Statement, step: Statement) -> bool:
    name = _called(statement)
    if name in _TRAINING or not isinstance(statement.source, (ast.Expr, ast.Assign, ast.AugAssign)):
        return False
    is_guarded = any(each.startswith("If") for each in statement.within[len(step.within) :])
    body = [each.statement for each in changes.new.statements if each.statement.scope == name]
    is_straight = bool(body) and not any(
        isinstance(node, (ast.If, ast.IfExp)) for each in body for node in ast.walk(each.node)
    )
    return is_guarded or (bool(name) and not is_straight)


def _features(at: Located) -> Iterator[Feature]:
    return features(at.statement.node)


def _assigned(statement: Statement) -> list[str]:
    return sorted(bound_by(statement.source)) if isinstance(statement.source, ast.Assign) else []


def _called(statement: Statement) -> str:
    """The name of what it calls for its effect."""
    call = call_of(statement.source)
    return callee_name(call).rstrip("_") if call else ""


def _positions(version: Version) -> dict[tuple[str, str, str, int], tuple[int, Located]]:
    found, seen = {}, Counter[tuple[str, str, str]]()
    for position, at in enumerate(version.statements):
        key = at.path, at.statement.scope, at.statement.key
        seen[key] += 1
        found[(*key, seen[key])] = position, at
    return found
