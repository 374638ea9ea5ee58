"""Hold the statements of two versions against each other."""

import ast
import copy
import difflib
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping

from autofix.portable.syntax.trees import DEFINITIONS
from autofix.portable.syntax.uses import names_read
from autofix.verify.changes.change import Change, Needs
from autofix.verify.changes.features import Feature, features, limits
from autofix.verify.changes.normal_form import Cut, Statement, last_name
from autofix.verify.changes.version import Located, Version, bound_by
from autofix.verify.versions import Pair

LIBRARIES = ("torch", "nn", "F", "np", "math")
# How a loop's repair gets at the weights and the state that it has to name.
_PLUMBING = "parameters modules isinstance requires_grad_ items values grad".split()


class Changes:
    """Of all changed files together, since code can move from one to another."""

    def __init__(self, pairs: Mapping[str, Pair]) -> None:
        self.old = Version(pairs)
        self.new = Version(pairs, self.old)
        self._sides = (self.new, self.old), (self.old, self.new)
        for version, other in self._sides:
            version.spell_out_layers(other)
        self.rewritten = self._unmatched(lambda each: (each.scope, each.within, each.key))

    def in_values(self, may_repeat: bool) -> list[Change]:
        """Those that may compute something else. A loop's repair `may_repeat` what was there."""
        names = [*self._imports(), *self._shadows()]
        return [*names, *self._constants(), *self._features(may_repeat), *self._limits()]

    def calls(self) -> set[str]:
        """The names of those in rewritten statements, whose operands may have changed."""
        found = (f for version, other in self._sides for _, f in self._listed(version, other))
        return {each.key.partition("(")[0] for each in found if each.kind == "call"}

    def _unmatched(self, key: Callable[[Statement], Hashable]) -> dict[Version, list[Located]]:
        """Each version's statements that the other lacks, or has in another place."""
        old, new = (
            [each for each in version.statements if not each.statement.is_copy]
            for version in (self.old, self.new)
        )
        keys = [[(each.path, key(each.statement)) for each in side] for side in (old, new)]
        opcodes = difflib.SequenceMatcher(None, keys[0], keys[1], autojunk=False).get_opcodes()
        spans = [ends for tag, *ends in opcodes if tag != "equal"]
        return {
            self.old: [each for start, end, _, _ in spans for each in old[start:end]],
            self.new: [each for _, _, start, end in spans for each in new[start:end]],
        }

    def _imports(self) -> Iterator[Change]:
        loadable = {source for source, _ in self.old.imports.values()} | sys.stdlib_module_names
        for (path, name), line in self.new.unloaded.items():
            source, _ = self.new.imports.get((path, name), ("", 0))
            if source not in loadable and (path, name) not in self.old.unloaded:
                what = f"names `{name}` without running it"
                yield Change(path, line, True, frozenset(), what, Needs.PROOF)
        for (path, name), (source, line) in self.new.imports.items():
            if self.old.imports.get((path, name), (source,))[0] != source:
                what = f"imports another `{name}`"
                yield Change(path, line, True, frozenset(), what, Needs.PROOF)

    def _shadows(self) -> Iterator[Change]:
        """A new variable may hide a builtin or a global from lines that did not run."""
        for at in self.rewritten[self.new]:
            scope = at.statement.scope
            for name in (
                n for n in bound_by(at.statement.source) if (scope, n) not in self.old.bound
            ):
                readers = (
                    each
                    for path, each, _ in self.old.statements
                    if path == at.path and f"{each.scope}.".startswith(scope and f"{scope}.")
                    if (each.scope, name) not in self.old.bound
                )
                if any(
                    name in names_read(each.source)
                    for each in readers
                    if not isinstance(each.source, DEFINITIONS)
                ):
                    yield self.new.change(at, f"gives `{name}` another meaning", Needs.PROOF)

    def _constants(self) -> Iterator[Change]:
        """Statements that are the same but for a constant or a setting."""
        old = [each.statement for each in self.rewritten[self.old]]
        keys, shapes = {each.key for each in old}, {_shape(each.node) for each in old}
        for each in self.rewritten[self.new]:
            if each.statement.key not in keys and _shape(each.statement.node) in shapes:
                yield self.new.change(each, "changes a constant or a setting", Needs.PROOF)

    def _limits(self) -> Iterator[Change]:
        """A bound can be changed far from the call that applies it."""
        used = {name for at in self.old.statements for name in limits(at.statement.node)}
        keys = {each.statement.key for each in self.rewritten[self.old]}
        for at in (each for each in self.rewritten[self.new] if each.statement.key not in keys):
            match at.statement.node:
                case ast.Assign([target], value) if last_name(target) in used:
                    is_plain = not any(
                        isinstance(n, (ast.Call, ast.Subscript)) for n in ast.walk(value)
                    )
                    if is_plain and not at.statement.updates_its_target:
                        what = f"changes `{last_name(target)}`, which may be a bound"
                        yield self.new.change(at, what, Needs.PROOF)

    def _listed(
        self, version: Version, other: Version, everywhere: bool = False
    ) -> list[tuple[Located, Feature]]:
        found = []
        for at in version.statements if everywhere else self.rewritten[version]:
            for each in features(at.statement.node, version.defined - other.defined):
                root = at.statement.scope, each.key.partition(".")[0]
                # A variable that only this version has stands for what is assigned to it.
                is_temporary = root in version.bound and root not in other.bound
                if each.kind != "read" or not (is_temporary or root[1] in LIBRARIES):
                    found.append((at, each))
        return found

    def _features(self, may_repeat: bool) -> Iterator[Change]:
        for version, other in self._sides:
            theirs = Counter((f.kind, f.key) for _, f in self._listed(other, version, may_repeat))
            for at, each in self._listed(version, other):
                if theirs[each.kind, each.key]:
                    is_counted = each.kind not in ("read", "number", "store") and not may_repeat
                    theirs[each.kind, each.key] -= is_counted
                elif needs := _needs(each, version.added, may_repeat):
                    yield version.change(at, f"{version.verb} {each.shown}", needs)

    def cuts(self) -> Iterator[Change]:
        """Those that only one version has."""
        differing = self._unmatched(lambda each: (each.scope, each.key, tuple(each.cuts)))
        for version, other in self._sides:
            theirs = Counter(cut for at in differing[other] for cut in at.statement.cuts)
            for at, cut in [(n, each) for n in differing[version] for each in n.statement.cuts]:
                theirs[cut] -= 1
                if theirs[cut] < 0:
                    what, line = f"{version.verb} `{cut.kind}`", at.statement.source.lineno
                    rows = self._updates(at, cut) if version.added else frozenset()
                    yield Change(
                        at.path, line, version.added, at.rows, what, Needs.SAME_GRAPH, cut, rows
                    )

    def _updates(self, at: Located, cut: Cut) -> frozenset[int]:
        """The old rows of the statement, or of its whole block if it merely picks out a weight."""
        is_plain = all(each.kind != "call" for each in features(at.statement.node))
        block = [
            each
            for each in self.new.statements
            if each is at or (is_plain and any(n.node is cut.node for n in each.statement.cuts))
        ]
        keys = {(each.path, each.statement.scope, each.statement.key) for each in block}
        same = (
            n for n in self.old.statements if (n.path, n.statement.scope, n.statement.key) in keys
        )
        return frozenset(row for each in same for row in each.rows)


def _needs(feature: Feature, added: bool, in_a_loop: bool) -> Needs | None:
    """None if it needs no more than any rewritten statement does."""
    if feature.kind == "operator" or feature.kind in (("append", "store") if added else ("split",)):
        return None
    if in_a_loop and feature.kind == "read" and (added or "." not in feature.key):
        return None
    if in_a_loop and added and feature.key.partition("(")[0] in _PLUMBING:
        return None
    return Needs.WHOLE_SCRIPT if feature.kind == "number" else Needs.PROOF


def _shape(node: ast.AST) -> str:
    node = copy.deepcopy(node)
    callees = {id(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)}
    for each in ast.walk(getattr(node, "value", None) or node):
        if isinstance(each, ast.Constant):
            each.value = 0
        elif isinstance(each, ast.Attribute) and id(each) not in callees:
            each.attr = ""
    return ast.dump(node)
