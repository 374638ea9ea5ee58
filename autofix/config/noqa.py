"""`# noqa` on the line of a write, and `# autofix: noqa` for a whole file."""

import re
from functools import lru_cache

from autofix.hazard import Hazard
from autofix.rule import Rule
from autofix.source.file import SourceFile
from autofix.source.lexer import comments
from autofix.source.project import Project

_NOQA = re.compile(r"#\s*(autofix\s*:\s*)?noqa(?!\w)(?:\s*:\s*((?:[A-Z]+\d+[\s,]*)+))?", re.I)
_WHOLE_FILE = 0


def is_silenced(project: Project, hazard: Hazard, rule: Rule) -> bool:
    write = hazard.write
    return any(
        line in (_WHOLE_FILE, span.line, span.end_line) and (not codes or rule.code in codes)
        for span in filter(None, (write.span, write.configured))
        for line, codes in _directives(project.pin(span.path))
    )


@lru_cache(maxsize=8)
def _directives(source: SourceFile) -> list[tuple[int, list[str]]]:
    """Each with its line, and the codes that it names."""
    directives = []
    for comment in comments(source.text) if _NOQA.search(source.text) else ():
        line, column = source.position(comment.start())
        stands_alone = not source.line(line)[: column - 1].strip()
        for found in _NOQA.finditer(comment[0]):
            codes = re.findall(r"[A-Z]+\d+", (found[2] or "").upper())
            directives.append((_WHOLE_FILE if found[1] and stands_alone else line, codes))
    return directives
