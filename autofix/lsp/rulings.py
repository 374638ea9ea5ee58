"""Remember how callers changed a file's findings, so that these hold still while it is edited."""

from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass, replace
from typing import Any

from autofix.hazard import Hazard, Span
from autofix.lsp.exchange import Ruling
from autofix.lsp.movement import Movement
from autofix.source.file import SourceError, SourceFile
from autofix.source.project import Project


class Rulings:
    """Earlier rulings, seen from the present texts of a project."""

    def __init__(self, project: Project, earlier: Iterable[Ruling]) -> None:
        self._project = project
        self._movements: dict[tuple[str, str], Movement] = {}
        self._earlier = [(each, self._moved(each)) for each in earlier]

    def applied_to(self, alone: list[Hazard]) -> list[Hazard]:
        """The hazards to show until the callers have been followed again."""
        hazards = {_place(each): each for each in alone}
        moved = [(ruling.stands, hazard) for ruling, hazard in self._earlier if hazard]
        for stands, hazard in sorted(moved, key=lambda each: each[0]):
            if stands:
                hazards[_place(hazard)] = hazard
            else:
                hazards.pop(_place(hazard), None)
        return sorted(hazards.values(), key=lambda each: each.write.span)

    def renewed(self, alone: list[Hazard], refined: list[Hazard]) -> list[Ruling]:
        places = set(map(_place, refined))
        return [
            *(self._ruling(each, False) for each in alone if _place(each) not in places),
            *(self._ruling(each, True) for each in refined if each not in alone),
        ]

    def undecided(self, judged: list[Hazard]) -> list[Ruling]:
        """Those that still count if part of the file did not parse, and so was not judged."""
        places = set(map(_place, judged))
        return [
            ruling
            for ruling, hazard in self._earlier
            if hazard is None or (not ruling.stands and _place(hazard) not in places)
        ]

    def _ruling(self, hazard: Hazard, stands: bool) -> Ruling:
        texts = {}

        def note(span: Span) -> Span:
            texts[span.path] = self._project.pin(span.path).text
            return span

        return Ruling(_with_spans(hazard, note), stands, texts)

    def _moved(self, ruling: Ruling) -> Hazard | None:
        def movement(path: str) -> Movement:
            key = path, ruling.texts[path]
            if key not in self._movements:
                self._movements[key] = Movement(SourceFile(*key), self._project.pin(path))
            return self._movements[key]

        span, flag = ruling.hazard.write.span, ruling.hazard.write.configured
        try:
            new_span = movement(span.path).write(span)
            new_flag = flag and movement(flag.path).write(flag)
            if new_span is None or (flag and not new_flag):
                return None
            hazard: Hazard = _with_spans(ruling.hazard, lambda each: movement(each.path).span(each))
        except SourceError:
            return None
        text = self._project.pin(span.path).excerpt(new_span)
        write = replace(hazard.write, span=new_span, configured=new_flag, text=text)
        return replace(hazard, write=write)


def _place(hazard: Hazard) -> object:
    """Like its key, without the end of the flag, which typing moves."""
    flag = hazard.write.configured
    return hazard.write.span[:3], flag and flag[:3]


def _with_spans(value: Any, change: Callable[[Span], Span]) -> Any:
    if isinstance(value, Span):
        return change(value)
    if type(value) is tuple:
        return tuple(_with_spans(each, change) for each in value)
    if is_dataclass(value) and not isinstance(value, type):
        parts = {each.name: getattr(value, each.name) for each in fields(value)}
        return replace(value, **{name: _with_spans(part, change) for name, part in parts.items()})
    return value
