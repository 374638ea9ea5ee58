"""Keep the write of a function whose callers were not all seen to run it.

The interpreter shows who needs a write only for the calls that it made. So every reference to the
function in the project's text is held against those calls. One that is left over may rely on the
write: a cap or a cut stopped the run, the file does not parse, or the function was handed on.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from autofix.analysis import guesses
from autofix.analysis.callers import Callee, Mentions, module_name
from autofix.analysis.outcome import Outcome, Visit
from autofix.analysis.python.definitions import decorator_name
from autofix.analysis.references import Reference, References
from autofix.hazard import Hazard, Span
from autofix.source.discovery import is_config
from autofix.source.file import SourceError

Seen = list[tuple[Outcome, Visit]]


def keeping_unseen_writes(
    mentions: Mentions, hazards: list[Hazard], outcomes: list[Outcome]
) -> list[Hazard]:
    visits: dict[Span, Seen] = defaultdict(list)
    for outcome in outcomes if hazards else ():
        for visit in outcome.visits:
            visits[visit.configured or visit.span].append((outcome, visit))
    search = _Search(mentions)
    return [_kept(h, search, visits[h.write.configured or h.write.span]) for h in hazards]


def _kept(hazard: Hazard, search: "_Search", seen: Seen) -> Hazard:
    if hazard.effects.alias_read and (hazard.flag_needed or not hazard.write.configured):
        return hazard
    try:
        place = next(search.unseen_callers(seen), None)
    except SourceError:
        place = hazard.write.span
    if place is None:
        return hazard
    effects = hazard.effects
    if not effects.alias_read:
        effects = replace(effects, alias_read=place, escaped="not run")
    return replace(hazard, effects=effects, flag_needed=True)


class _Search:
    def __init__(self, mentions: Mentions) -> None:
        self._mentions = mentions
        self._files: dict[str, References] = {}
        self._users: dict[Callee, dict[str, set[str]]] = {}

    def unseen_callers(self, seen: Seen) -> Iterator[Span]:
        """The references that no finished run went through. Raises if a file cannot be read."""
        passages = (each for _, visit in seen for each in visit.passages)
        for function in sorted({Callee(each.path, each.function) for each in passages}):
            yield from self._of_function(function, seen)
        # A `Sequential` that ran on a made-up input is called by the users of what built it.
        builders = {(o.path, o.unit) for o, v in seen if v.effects.argument and not v.passages}
        callers = {(o.path, o.unit) for o, _ in seen if not o.cut_short}
        for builder in sorted(builders):
            yield from (each.span for each in self._of_class(Callee(*builder), callers, set()))

    def _of_function(self, function: Callee, seen: Seen) -> Iterator[Span]:
        if not self._mentions.project.owns(function.path):
            return iter(())  # The call into the package is the write.
        finished = [(outcome, visit) for outcome, visit in seen if not outcome.cut_short]
        calls = {
            each.call
            for _, visit in finished
            for each in visit.passages
            if each.call and (each.path, each.function) == function
        }
        *owners, name = function.name.split(".")
        if owners and owners[-1] != "<locals>" and (name == "forward" or name.endswith("__")):
            label = f"{function.path}:{function.name}"
            units = {(o.path, o.unit) for o, visit in finished if label in visit.callers}
            found = self._of_class(Callee(function.path, function.head), units, set())
        elif name == "<lambda>" or owners[-1:] == ["<locals>"]:
            inside = self._file(function.path).to_local(name, function.head)
            found = (each for each in inside if each.call not in calls)
        else:
            every = self._of_method(function) if owners else self._of_name(function)
            found = (each for each in every if each.call not in calls)
        return (each.span for each in found)

    def _file(self, path: str) -> References:
        if path not in self._files:
            self._files[path] = References(self._mentions.project.read(path))
        return self._files[path]

    def _users_of(self, definition: Callee) -> dict[str, set[str]]:
        """Its own file, and the others that may use it, each with the names that it has there."""
        if definition not in self._users:
            users = self._mentions.users([definition])[definition]
            self._users[definition] = {definition.path: {definition.name}} | users
        return self._users[definition]

    def _of_name(self, definition: Callee) -> Iterator[Reference]:
        for path, names in self._users_of(definition).items():
            if not is_config(path):
                yield from self._file(path).to_global(names, path == definition.path)
        if definition.name[0].islower():
            yield from self._dynamic(definition)

    def _dynamic(self, function: Callee) -> Iterator[Reference]:
        """A registry, or `getattr` with a computed name, can reach it without spelling it."""
        home = self._file(function.path)
        for node in home.tree.body:
            if isinstance(node, ast.FunctionDef) and node.name == function.name:
                for each in node.decorator_list:
                    if guesses.KEEPS_ITS_FUNCTION.search(decorator_name(each)):
                        yield Reference(home.source.span(each), None, node.name, False)
        module = module_name(function.path).decode(errors="replace")
        for path in self._mentions.files_with([module])[module]:
            if not is_config(path) and any(self._mentions.has(path, w) for w in _REFLECTION):
                yield from self._file(path).to_any_member(module)

    def _of_method(self, method: Callee) -> Iterator[Reference]:
        """An object can reach any file that a user of its class imports."""
        name, mentions = method.name.rpartition(".")[2], self._mentions
        users = self._users_of(Callee(method.path, method.head))
        for path in mentions.files_with([name])[name]:
            module = module_name(path).decode(errors="replace")
            is_near = path in users or any(mentions.has(user, module) for user in users)
            if is_near and not is_config(path):
                yield from self._file(path).to_method(name, method.head)

    def _of_class(
        self, kind: Callee, units: set[tuple[str, str]], visited: set[Callee]
    ) -> Iterator[Reference]:
        """Code that only returns or extends the class leaves the calls to its own users."""
        visited.add(kind)
        for each in self._of_name(kind):
            user = Callee(each.span.path, each.unit)
            if user in units or user in visited:
                continue
            if each.hands_on:
                yield from self._of_class(user, units, visited)
            else:
                yield each


_REFLECTION = ("getattr", "vars", "__dict__", "getmembers")
