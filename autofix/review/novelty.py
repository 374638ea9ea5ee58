"""Tell the hazards that a change brings in from those that were there before it."""

import difflib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cache

from autofix.hazard import Hazard
from autofix.pipeline.diagnostics import identity_of
from autofix.pipeline.severity import breaks_here
from autofix.rule import Rule
from autofix.source.file import LINE_END
from autofix.source.project import Project


@dataclass(frozen=True, slots=True, eq=False)
class Occurrence:
    """A hazard, in terms that two revisions share."""

    path: str
    """As the base revision names the file."""
    function: str
    write: str
    saver: str
    line: int
    certain: bool
    file_text: str


def site_of(project: Project, hazard: Hazard, rule: Rule, path: str) -> Occurrence:
    span = hazard.write.span
    return Occurrence(
        *identity_of(project, hazard, rule).review_key(path),
        line=span.line,
        certain=hazard.condition is None and breaks_here(hazard, project),
        file_text=project.pin(span.path).text,
    )


def introduced(before: list[Occurrence], after: list[Occurrence]) -> set[Occurrence]:
    """Each old hazard accounts for one hazard at most, so a copy of an old bug is new."""
    unmatched, new = list(before), list(after)
    for key, also in _likenesses():
        groups: dict[Hashable, list[Occurrence]] = {}
        for old in unmatched:
            groups.setdefault(key(old), []).append(old)
        for site in list(new):
            group = groups.get(key(site), [])
            # A warning that becomes an error is news.
            twin = next((o for o in group if o.certain >= site.certain and also(o, site)), None)
            if twin is not None:
                group.remove(twin)
                unmatched.remove(twin)
                new.remove(site)
    return set(new)


def _likenesses() -> Iterator[
    tuple[Callable[[Occurrence], Hashable], Callable[[Occurrence, Occurrence], bool]]
]:
    """The closest first."""
    blocks = cache(_blocks)

    def in_place(old: Occurrence, new: Occurrence) -> bool:
        for same, olds, news in blocks(old.file_text, new.file_text):
            if old.line in olds and new.line in news:
                return not same or old.line - olds.start == new.line - news.start
        return False

    def anywhere(old: Occurrence, new: Occurrence) -> bool:
        return True

    yield lambda site: (site.path, site.function, site.write), in_place
    yield lambda site: (site.path, site.function, site.write), anywhere
    # The write was reworded, or its function renamed.
    yield lambda site: (site.path, site.function, site.saver), in_place
    yield lambda site: (site.path, site.write, site.saver), in_place
    # The function moved to another file.
    yield lambda site: (site.function, site.write, site.saver), anywhere


def _blocks(old: str, new: str) -> list[tuple[bool, range, range]]:
    """The runs of lines that correspond, and whether they are the same but for indentation."""
    first, second = ([line.strip() for line in LINE_END.split(text)] for text in (old, new))
    return [
        (tag == "equal", range(a + 1, b + 1), range(c + 1, d + 1))
        for tag, a, b, c, d in difflib.SequenceMatcher(None, first, second).get_opcodes()
    ]
