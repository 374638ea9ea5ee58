"""A bug inside an installed package: whose it is, and a patch for the user to apply."""

import os
from dataclasses import replace

from autofix.analysis.driver.engine import Analysis
from autofix.findings import PackageBug
from autofix.hazard import Hazard
from autofix.pipeline.inspection import Inspection
from autofix.pipeline.suspected import Suspected
from autofix.source.atomic import FileUpdate
from autofix.source.edits import by_file
from autofix.source.patch import unified_diff
from autofix.source.project import Project
from autofix.tracebacks.program import Program, in_package
from autofix.tracebacks.search.suspect import Suspect


def bug_in_package(read: Inspection, program: Program, suspect: Suspect) -> PackageBug | None:
    if suspect.hazard.write.form != "call":
        return None
    write = (suspect.in_package or suspect.hazard).write
    if write.stack and not read.project.owns(write.stack[-1].path):
        path, line = (write.configured or (write.stack[-1].path, write.stack[-1].line))[:2]
    elif program.failure.at_write and (frame := program.last_package_frame):
        inner = in_package(frame.path)  # It is not installed here, or not this release of it.
        return PackageBug(name=_top_level(inner), path=inner, line=frame.line)
    else:
        return None
    folders = [each for each in read.project.environment.paths if path.startswith(each + os.sep)]
    if not folders:
        return None
    folder = max(folders, key=len)
    inner = os.path.relpath(path, folder).replace(os.sep, "/")
    name, version = _distribution(folder, inner)
    found = PackageBug(name=name, version=version, folder=folder, path=inner, line=line)
    return _with_patch(found, read, suspect.in_package) if suspect.in_package else found


def _distribution(folder: str, path: str) -> tuple[str, str | None]:
    """That which installed the file. Its name may differ from the one that is imported."""
    from importlib.metadata import distributions  # Slow to import.

    for each in distributions(path=[folder]):
        if any(row.startswith(f"{path},") for row in (each.read_text("RECORD") or "").splitlines()):
            return each.name, each.version
    return _top_level(path), None


def _top_level(path: str) -> str:
    return path.partition("/")[0].removesuffix(".py")


def _with_patch(bug: PackageBug, read: Inspection, hazard: Hazard) -> PackageBug:
    """The package is read as a project of its own, so that the prover sees its other callers."""
    assert bug.folder is not None
    top = os.path.join(bug.folder, bug.path.partition("/")[0])
    project = Project(top if os.path.isdir(top) else bug.folder)
    if not os.path.isdir(top):
        project.files, project.configs = [top], []
    project.environment = read.project.environment
    saves = tuple(each for each in hazard.saves if project.owns(each.span.path))
    package = Suspected.of(Inspection(project, [], Analysis(), {}), [replace(hazard, saves=saves)])
    found = [each for claim in package.claimed for each in package.candidates(*claim)]
    if not found:
        return bug
    best = next((each for each in found if each.safe), found[0])
    patch = ""
    for path, edits in by_file(best.edits).items():
        old, name = project.pin(path), os.path.relpath(path, bug.folder).replace(os.sep, "/")
        patch += unified_diff(FileUpdate(path, old.encode(), old.with_edits(edits).encode()), name)
    return replace(bug, patch=patch, assumption=best.proof.assumption or None)
