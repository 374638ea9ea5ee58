"""Turn a hazard, and a candidate for it, into a finding."""

import dataclasses
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from autofix.config.settings import Settings
from autofix.findings import Edit, Finding, Fix, Related, Role
from autofix.fixing.candidate import Candidate, Withheld
from autofix.hazard import BACKWARD_HOOK, BUFFER_BROADCAST, Hazard, Span
from autofix.identity import Identity
from autofix.optable.releases import named_releases
from autofix.pipeline.loop_advice import advice_for
from autofix.pipeline.severity import is_error
from autofix.rule import Rule, operation_name, quoted
from autofix.source.discovery import shown
from autofix.source.edits import by_file
from autofix.source.file import SourceFile
from autofix.source.lexer import TOKEN
from autofix.source.project import Project

MAX_SAVES_SHOWN = 3
_SWITCH_OFF = (
    "if a layer with `inplace=True` does the write, switch that off before the call: "
    "`for layer in model.modules(): layer.inplace = False`"
)
_HOOK_ELSEWHERE = (
    "you can hook the whole block instead, or take the gradient with `output.register_hook(...)` "
    "in a forward hook"
)
_FATES = {
    "shared": "and used after the update",
    "outside": "once, outside the loop",
    "carried": "and carried into the next iteration",
}
_ORIGINS = {
    "leaf": "the leaf is made here",
    "expanded": "it is expanded here",
    "overlap": "the source shares the memory",
    "inference-write": "it is made in this mode",
    "inference-save": "it is made in this mode",
    "no-grad-view": "the view is made here",
}


def describe(
    project: Project,
    hazard: Hazard,
    rule: Rule,
    candidate: Candidate | None,
    settings: Settings | None = None,
    withheld: Sequence[Withheld] = (),
) -> Finding:
    place = place_of(hazard)
    message = rule.message(hazard)
    if hazard.spared:
        message += f" on {named_releases(hazard.spared)}"
    if hazard.silent:
        message += "; nothing is raised, and the gradient is wrong"
    if hazard.condition is not None:
        message += f", when {hazard.condition}"
    return Finding(
        **_location(project, place),
        code=rule.code,
        rule=rule.name,
        severity="error" if is_error(hazard, project, settings) else "warning",
        message=message,
        related=tuple(
            Related(**_location(project, span), role=role, message=text)
            for span, role, text in _related(project, hazard, place)
        ),
        notes=tuple(_notes(project, hazard, rule, candidate, withheld)),
        fix=fix_of(project, candidate) if candidate else None,
        identity=identity_of(project, hazard, rule),
    )


def identity_of(project: Project, hazard: Hazard, rule: Rule) -> Identity:
    write, place = hazard.write, place_of(hazard)
    in_file = [call.function for call in write.stack if call.path == write.span.path]
    statement = TOKEN.sub(
        lambda token: "" if token.lastgroup in ("comment", "continuation") else token[0],
        project.pin(write.span.path).excerpt(write.span),
    )
    source = project.pin(place.path)
    marked = source.locate(place, place.path)
    return Identity(
        code=rule.code,
        function="".join(in_file[-1:]),
        writer=write.stack[-1].function if write.stack else "",
        write=write.text,
        statement=" ".join(statement.split()),
        line=SourceFile(place.path, source.text_of(marked.cell)).line(marked.line),
        saver=hazard.saves[0].operation if hazard.saves else hazard.kind,
    )


def fix_of(project: Project, candidate: Candidate) -> Fix:
    edits = []
    for path, ordered in by_file(candidate.edits).items():
        source = project.pin(path)
        for edit in ordered:
            span = Span(path, *source.position(edit.start), *source.position(edit.end))
            edits.append(Edit(**_location(project, span), text=edit.text))
    return Fix(
        strategy=candidate.strategy,
        title=candidate.title,
        safe=candidate.safe,
        edits=tuple(edits),
        training=candidate.training,
        assumption=None if candidate.safe else candidate.proof.assumption or None,
    )


def _location(project: Project, span: Span) -> dict[str, Any]:
    return dataclasses.asdict(project.pin(span.path).locate(span, shown(span.path)))


def place_of(hazard: Hazard) -> Span:
    """A layer within a `Sequential` appears in the source only where it is built."""
    write = hazard.write
    unnamed = write.form == "flag" and hazard.effects.target is None
    return write.configured if unnamed and write.configured else write.span


def _related(project: Project, hazard: Hazard, place: Span) -> list[tuple[Span, Role, str]]:
    write = hazard.write
    related: list[tuple[Span | None, Role, str]] = []
    for save in hazard.saves[: 0 if hazard.stale and hazard.kind == "freed" else MAX_SAVES_SHOWN]:
        what = {"output": "its result", "input": "its input", "weight": "its weight"}[save.role]
        related.append((save.span, "saved", f"{operation_name(save.operation)} saves {what} here"))
        related.append(
            (save.configured, "configured", "that layer is built with `inplace=True` here")
        )
    related += _stale(hazard)
    made = _ORIGINS.get(hazard.kind, "the views are made here")
    if hazard.origin_operation == BACKWARD_HOOK:
        made = "the hook is registered here"
    related.append((hazard.origin, "alias", made))
    if (packaged := hazard.packaged) is not None:
        said = (
            "the package sets `inplace=True` here"
            if packaged.is_layer
            else "the package writes here"
        )
        related.append((packaged.span, "configured" if packaged.is_layer else "write", said))
    shares = "this cuts the graph too" if hazard.kind == "no-graph" else "this shares the memory"
    related += [(span, "alias", shares) for span in hazard.aliases]
    for span in write.callers:
        ours = project.owns(span.path)
        message = "the write is reached from here" if ours else "the package writes here"
        related.append((span, "write", message))
    if place != write.span:
        related.append((write.span, "write", "the layer runs here"))
    setting = "`max_norm`" if write.form == "hidden" else "`inplace=True`"
    if write.operation == BUFFER_BROADCAST:
        setting = "`broadcast_buffers=True`, the default,"
    related.append((write.configured, "configured", f"{setting} is set here"))
    if hazard.kind == "no-graph":
        related.append((hazard.backward, "backward", "backward finds no graph here"))
    if hazard.kind == "saved":
        related.append((hazard.backward, "backward", "backward reads it here"))
    if hazard.kind == "freed" and hazard.backward != place:
        related.append((hazard.backward, "backward", "this pass frees the graph"))
    unique = {(s[:2], role): (s, role, text) for s, role, text in reversed(related) if s}
    return [
        each for each in reversed(unique.values()) if each[1] != "alias" or each[0][:2] != place[:2]
    ]


def _stale(hazard: Hazard) -> Iterator[tuple[Span, Role, str]]:
    for span, group in groupby(hazard.stale, lambda each: each.span):
        first, *others = tensors = list(group)
        names = " and ".join(quoted(each.name) for each in tensors)
        weights = (
            f"the weights of {quoted(first.optimizer)}" if first.optimizer else "those weights"
        )
        verb = "are" if others else "is"
        fate = f" with {weights}, {_FATES[first.cause]}"
        if hazard.kind == "freed":
            fate = (
                ", and both passes reach it"
                if first.cause == "shared"
                else f" {_FATES[first.cause]}"
            )
        yield span, "stale", f"{names} {verb} computed here{fate}"


def _notes(
    project: Project,
    hazard: Hazard,
    rule: Rule,
    candidate: Candidate | None,
    withheld: Sequence[Withheld],
) -> list[str]:
    if candidate is not None and candidate.training:
        return []
    if hazard.stale or withheld:
        return advice_for(hazard, withheld, project)
    if hazard.origin_operation == BACKWARD_HOOK and (candidate is None or not candidate.safe):
        is_layer = hazard.packaged is None or hazard.packaged.is_layer
        return [*[_SWITCH_OFF] * (is_layer and candidate is None), _HOOK_ELSEWHERE]
    if candidate is None or not (candidate.safe or candidate.proof.assumption):
        return [rule.advice] if rule.advice else []
    return [candidate.note] if candidate.note else []
