"""`retain_graph=True`: added where a repair needs it, and dropped where it is left over."""

import ast
from collections import Counter, defaultdict

from autofix.analysis.domain.graph import ancestors
from autofix.analysis.domain.paths import compatible
from autofix.analysis.training.trace import AbstractTrace, Event, Label
from autofix.fixing.loops.move import LayoutOf
from autofix.source.edits import TextEdit


def unretained(trace: AbstractTrace) -> dict[frozenset[Label], Event]:
    """Pairs of passes of which the first frees what the second may need, each with the first."""
    return {
        frozenset({first.label, second.label}): first
        for first, second in _sharing(trace)
        if not first.retains
    }


def additions(
    events: list[Event], trace: AbstractTrace, layout_of: LayoutOf
) -> list[TextEdit] | None:
    """None if one of the passes has no place for it."""
    takers = {ast.dump(call.func) for e in trace.events for _, call, _ in _flags(e)}
    edits = []
    for event in events:
        calls = [(e, n) for e in event.at.chain() for n in _calls(e.statement) if e.module.owned]
        is_shared = any(e.node is event.node and e.label != event.label for e in trace.events)
        usable = [
            (execution, call)
            for execution, call in calls
            if (ast.dump(call.func) in takers if is_shared else call is event.node)
            and not {"retain_graph", None} & {each.arg for each in call.keywords}
        ]
        if not usable:
            return None
        execution, call = usable[0]
        edits.append(layout_of(execution.module.path).with_keyword(call, "retain_graph=True"))
    return edits


def removals(labels: set[Label], trace: AbstractTrace, layout_of: LayoutOf) -> list[TextEdit]:
    """From those passes, if their whole graph is resolved and nothing else uses it."""
    needed = {first for first, _ in _sharing(trace)}
    runs = Counter(each.label for each in trace.of_kind("backward"))
    users = defaultdict(list)
    for event in trace.of_kind("backward", "differentiate"):
        for flag in _flags(event):
            users[flag].append(event)
    return [
        layout_of(path).without_argument(call, keyword)
        for (path, call, keyword), events in users.items()
        if all(
            each.label in labels
            and each not in needed
            and trace.opaque.isdisjoint(ancestors(each.starts))
            and (runs[each.label] > 1 or not _may_outlive_the_call(each, trace))
            for each in events
        )
    ]


def _may_outlive_the_call(event: Event, trace: AbstractTrace) -> bool:
    """A function that was seen to run once may leave a graph for its next call."""
    graph, entry = ancestors(event.starts), event.at.chain()[0].frame
    kept = (e for e in trace.executions if e.facts.stores or e.chain()[0].frame is not entry)
    return trace.repeats and any(each.made & graph for each in kept)


def _sharing(trace: AbstractTrace) -> list[tuple[Event, Event]]:
    passes = trace.of_kind("backward", "differentiate")
    graphs = {e: {node for node in ancestors(e.starts) if node.leaf is None} for e in passes}

    def share(first: Event, second: Event) -> bool:
        if graphs[first] & graphs[second]:
            return True
        # In unresolved code, the flag itself is the evidence.
        hidden = all(trace.opaque & graphs[each] for each in (first, second))
        return hidden and second.retains and first.at.loops == second.at.loops

    return [
        (first, second)
        for position, first in enumerate(passes)
        for second in passes[position + 1 :]
        if compatible(first.path_condition, second.path_condition) and share(first, second)
    ]


def _calls(statement: ast.stmt) -> list[ast.Call]:
    nodes = () if hasattr(statement, "body") else ast.walk(statement)
    return [each for each in nodes if isinstance(each, ast.Call)]


def _flags(event: Event) -> list[tuple[str, ast.Call, ast.keyword]]:
    """The `retain_graph=True` of a pass, which may stand in the call of a helper."""
    return [
        (execution.module.path, call, keyword)
        for execution in (event.at.chain() if event.retains else ())
        for call in _calls(execution.statement)
        for keyword in call.keywords
        if execution.module.owned
        and keyword.arg == "retain_graph"
        and getattr(keyword.value, "value", None) is True
    ]
