"""A write that autograd refused is in the traceback itself, whatever reading the code shows."""

import ast

from autofix.probe.events import Sighting, TracedFrame
from autofix.source.errors import SourceError
from autofix.source.project import Project
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.program import Program


def sightings_of(failure: Failure, program: Program, project: Project) -> list[Sighting]:
    """What a traced run would have reported."""
    if not failure.at_write or not program.places or len(program.places[-1]) != 1:
        return []
    ((path, line),) = program.places[-1]
    try:
        tree = project.pin(path).parse()
    except SourceError:
        return []
    running = [
        node
        for node in ast.walk(tree)
        if isinstance(node, (ast.AugAssign, ast.Assign, ast.Call))
        and node.lineno <= line <= (node.end_lineno or 0)
    ]
    # Failing a write of its own, the line calls a package that writes.
    writes = [*filter(_writes, running), *(n for n in running if isinstance(n, ast.Call))]
    if not writes:
        return []
    node = writes[0]
    ends = node.end_lineno or line, node.end_col_offset or 0
    frame = TracedFrame(path, "", node.lineno, node.col_offset, *ends)
    return [Sighting(failure.kind, (frame,), saver=failure.node or "")]


def _writes(node: ast.AugAssign | ast.Assign | ast.Call) -> bool:
    if isinstance(node, ast.Call):
        is_flagged = any(each.arg in ("inplace", "out") for each in node.keywords)
        return is_flagged or getattr(node.func, "attr", "").endswith("_")
    targets = node.targets if isinstance(node, ast.Assign) else []
    return not targets or any(isinstance(each, ast.Subscript) for each in targets)
