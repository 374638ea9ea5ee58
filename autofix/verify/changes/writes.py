"""The changes of a fix that must keep every value."""

import ast
from collections import Counter
from collections.abc import Iterator

from autofix.verify.changes.change import Change, Needs
from autofix.verify.changes.diff import Changes
from autofix.verify.changes.normal_form import Statement
from autofix.verify.changes.version import Version

_REFERENCES = (ast.Name, ast.Attribute, ast.Subscript)


def of_a_write(changes: Changes) -> list[Change]:
    """The gravest come first."""
    found = [*changes.in_values(may_repeat=False), *changes.cuts()]
    for version in (changes.new, changes.old):
        rewritten = changes.rewritten[version]
        found += [version.change(each, "is rewritten", Needs.WHOLE_SCRIPT) for each in rewritten]
    found += [*_stopped_writes(changes), *_unsteady_operands(changes)]
    return sorted(found, key=lambda each: each.needs.value)


def _stopped_writes(changes: Changes) -> Iterator[Change]:
    def tally(version: Version) -> Counter[tuple[str, str, str]]:
        found: Counter[tuple[str, str, str]] = Counter()
        for path, each, _ in version.statements:
            found[path, each.scope, each.key] += each.writes - each.is_copy
        return found

    fewer = tally(changes.old)
    fewer.subtract(tally(changes.new))
    for version in (changes.new, changes.old):
        for at in version.statements:
            is_touched = at.statement.is_copy if version.added else at.statement.writes
            if is_touched and fewer[at.path, at.statement.scope, at.statement.key] > 0:
                yield version.change(at, "stops a write", Needs.REAL_TENSORS)


def _unsteady_operands(changes: Changes) -> Iterator[Change]:
    """A copy needs a tensor, and an out-of-place operation the dtype that the write kept."""
    unsteady = {name for at in changes.new.statements for name in _unsteady_targets(at.statement)}
    old = {(at.path, at.statement.scope, at.statement.key): at for at in changes.old.statements}
    for at in changes.new.statements:
        own = at.statement
        twin = old.get((at.path, own.scope, own.key))
        operands = set(own.copied) - set(twin.statement.copied if twin else ())
        if twin and own.writes < twin.statement.writes:
            parts = (each for each in ast.walk(own.node) if isinstance(each, _REFERENCES))
            operands.update(map(ast.unparse, parts))
        for name in sorted(operands & unsteady):
            what = f"relies on the type of `{name}`, which a later step may change"
            yield changes.new.change(at, what, Needs.WHOLE_LOOPS)


def _unsteady_targets(statement: Statement) -> list[str]:
    """What it sets to a number, or sets in a way that can differ from one round to the next."""
    if not isinstance(statement.source, ast.Assign):
        return []
    value, blocks = statement.source.value, [each.partition(".")[0] for each in statement.within]
    loops = [position for position, each in enumerate(blocks) if each in ("For", "While")]
    is_chosen = bool(loops) and (
        "If" in blocks[loops[0] :] or any(isinstance(each, ast.IfExp) for each in ast.walk(value))
    )
    is_number = isinstance(value, ast.Constant) and isinstance(value.value, float)
    is_unsteady = is_chosen or (is_number and "If" in blocks)
    return list(map(ast.unparse, statement.source.targets)) if is_unsteady else []
