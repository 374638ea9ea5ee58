"""Keep a backward pass to the weights of the optimizers that it is meant for, with `inputs=`."""

import ast
from itertools import takewhile

from autofix.analysis.domain.paths import compatible
from autofix.analysis.training.trace import AbstractTrace, Event, Weight
from autofix.analysis.training.variables import resolve
from autofix.fixing.loops.dataflow import flow_of
from autofix.fixing.loops.layout import Layout
from autofix.fixing.loops.move import LayoutOf
from autofix.fixing.syntax import Located
from autofix.portable.syntax.paths import overlap
from autofix.source.edits import TextEdit

_MAX_LINE = 100


def steps_after(backward: Event, trace: AbstractTrace) -> list[Event]:
    """Those that apply its gradient: the next ones, up to the backward pass that follows them."""
    later = trace.events[trace.events.index(backward) + 1 :]
    later = [each for each in later if compatible(each.path_condition, backward.path_condition)]
    first = next((n for n, each in enumerate(later) if each.kind == "step"), len(later))
    run = takewhile(lambda each: each.kind != "backward", later[first:])
    return [each for each in run if each.kind == "step"]


def weights_for(backward: Event, trace: AbstractTrace) -> frozenset[Weight]:
    return frozenset().union(*(each.weights or () for each in steps_after(backward, trace)))


def edits(passes: list[Event], trace: AbstractTrace, layout_of: LayoutOf) -> tuple[TextEdit, ...]:
    """None at all, unless each of the passes can be confined."""
    firsts = {each.node: each for each in reversed(passes) if each.weights is None}
    found = [_edit(each, trace, layout_of) for each in firsts.values()]
    return tuple(edit for each in found for edit in each) if all(found) else ()


def _edit(event: Event, trace: AbstractTrace, layout_of: LayoutOf) -> tuple[TextEdit, ...]:
    call, layout = event.node, layout_of(event.at.module.path)
    if event.kind != "backward" or not event.at.module.owned:
        return ()
    if not isinstance(call, ast.Call) or {"inputs", None} & {each.arg for each in call.keywords}:
        return ()
    steps = steps_after(event, trace)
    sources = list(dict.fromkeys(_optimizers(each, event, trace, layout) for each in steps))
    if not sources or "" in sources:
        return ()
    models = [_model(each, event, trace) for each in steps]
    # `inputs` refuses a frozen weight, and a layer or a caller may freeze one without a trace.
    if all(models):
        parts = [f"{each}.parameters()" for each in dict.fromkeys(models)]
        every = parts[0] if len(parts) == 1 else f"(*{', *'.join(parts)})"
        inputs = f"[p for p in {every} if p.requires_grad]"
    else:
        outer, groups = "", f"{sources[0]}.param_groups"
        if len(sources) > 1 or sources[0].startswith("*"):
            every = sources[0][1:] if len(sources) == 1 else f"({', '.join(sources)})"
            outer, groups = f" for each in {every}", "each.param_groups"
        inputs = f'[p{outer} for group in {groups} for p in group["params"] if p.requires_grad]'
    return _with_long_keyword(layout, event.at.statement, call, f"inputs={inputs}")


def _with_long_keyword(
    layout: Layout, statement: ast.stmt, call: ast.Call, keyword: str
) -> tuple[TextEdit, ...]:
    """One argument a line, if the call would not fit on its own."""
    end, indentation = layout.range(call)[1] - 1, layout.indentation(statement)
    arguments: list[Located] = [*call.args, *call.keywords]
    opening = layout.range(call.func)[1] + 1
    is_plain = layout.source.text[opening - 1 : end] == "(" + ", ".join(map(layout.text, arguments))
    fits = len(layout.source.line(call.lineno).rstrip()) + len(keyword) <= _MAX_LINE
    if fits or not is_plain or indentation is None or statement.lineno != statement.end_lineno:
        return (layout.with_keyword(call, keyword),)
    lines = [f"\t{each}," for each in [*map(layout.text, arguments), keyword]]
    text = layout.line_ending(call.lineno) + layout.written(lines, statement) + indentation
    return (TextEdit(layout.source.path, opening, end, text),)


def _optimizers(step: Event, backward: Event, trace: AbstractTrace, layout: Layout) -> str:
    """How to name the optimizer at the backward pass. `*name` is a list of them."""
    if step.optimizer is None:
        return ""
    name = step.optimizer
    if step.at.frame is not backward.at.frame:
        here, there = (resolve(each.at.frame.scope, name) for each in (backward, step))
        return (
            ast.unparse(name) if here and here == there and isinstance(name, ast.Attribute) else ""
        )
    for each in step.at.chain():
        match each.statement:
            case ast.For(target, source) if each not in backward.at.chain():
                if ast.unparse(target) == ast.unparse(name):
                    return f"*{layout.primary_text(source)}"
                if overlap(flow_of(target, trace).writes, flow_of(name, trace).reads):
                    return ""
    between = (e for e in trace.executions if backward.at.end < e.end < step.at.begin)
    written = {
        p for e in between if e.frame is step.at.frame for p in flow_of(e.statement, trace).writes
    }
    is_plain = not any(isinstance(node, ast.Call) for node in ast.walk(name))
    is_alone = isinstance(step.at.statement, ast.Expr) and step.at.statement.value is step.node
    usable = is_plain and is_alone and not overlap(flow_of(name, trace).reads, written)
    return layout.primary_text(name) if usable else ""


def _model(step: Event, backward: Event, trace: AbstractTrace) -> str:
    """The model that the optimizer was built on, if it has that name here."""
    node, model = trace.models.get(step.weights or frozenset(), (None, None))
    same_line = (e for e in trace.of_kind("step") if e.at.statement is step.at.statement)
    if node is None or resolve(backward.at.frame.scope, node) != [model]:
        return ""
    return "" if any(each.weights != step.weights for each in same_line) else ast.unparse(node)
