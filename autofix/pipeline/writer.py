"""Save the chosen fixes. Files that share a fix are saved together or not at all."""

from collections.abc import Callable, Sequence

from autofix.pipeline.plan import Repair, edits_of
from autofix.source.atomic import FileUpdate, WriteError
from autofix.source.discovery import shown
from autofix.source.edits import by_file
from autofix.source.file import SourceError
from autofix.source.patch import unified_diff
from autofix.source.project import Project

Writer = Callable[[Sequence[FileUpdate]], None]


def save_fixes(
    project: Project, repairs: list[Repair], save: Writer | None, errors: dict[str, str]
) -> str:
    """Returns the patch of what was saved. What was not is unchosen, and added to `errors`."""
    patch = ""
    for group in _sharing_files(repairs):
        try:
            changes = _changes(project, group)
            if save is not None:
                save(changes)
            patch += "".join(map(unified_diff, changes))
        except WriteError as error:
            errors[error.path] = str(error)
            for repair in group:
                repair.chosen, repair.held_back = False, f"{shown(error.path)} was not written"
    return patch


def _sharing_files(repairs: list[Repair]) -> list[list[Repair]]:
    groups: list[set[str]] = []
    files = [{edit.path for edit in edits_of([repair])} for repair in repairs]
    for own in filter(None, files):
        joined = own.union(*(group for group in groups if group & own))
        groups = [*(group for group in groups if not group & own), joined]
    return [
        [repair for repair, own in zip(repairs, files, strict=True) if own & group]
        for group in sorted(groups, key=min)
    ]


def _changes(project: Project, repairs: list[Repair]) -> list[FileUpdate]:
    changes = []
    for path, ordered in sorted(by_file(edits_of(repairs)).items()):
        old = project.pin(path)
        try:
            changes.append(FileUpdate(path, old.encode(), old.with_edits(ordered).encode()))
        except SourceError as error:
            raise WriteError(path, str(error)) from None
    return changes
