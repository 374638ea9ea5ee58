"""Describe one fix to the worker."""

from collections.abc import Iterable
from dataclasses import asdict, fields, replace

from autofix.config.budget import Budget
from autofix.hazard import Call, Hazard
from autofix.optable.releases import TABLE_RELEASE, breaks_on
from autofix.portable.protocol import Allowance, Frame, Job, Text
from autofix.source.edits import TextEdit, by_file, edited, original_offset
from autofix.source.file import SourceFile
from autofix.source.project import Project


def job_for(
    project: Project, hazard: Hazard, own: list[TextEdit], others: list[TextEdit], budget: Budget
) -> Job:
    """`before` has the other fixes applied, and `after` this one as well."""
    stacks = [hazard.write.stack, hazard.backward_stack, *(save.stack for save in hazard.saves)]
    paths = {call.path for stack in stacks for call in stack if project.owns(call.path)}
    paths |= {edit.path for edit in [*own, *others]} | set(project.overlay)
    before, after = by_file(e for e in others if e not in own), by_file([*others, *own])
    changed = [(edit.path, project.pin(edit.path).position(edit.start)[0]) for edit in own]
    texts = {path: _text(project.pin(path), before.get(path, [])) for path in paths}
    return Job(
        root=project.root,
        before=texts,
        after={path: _text(project.pin(path), after.get(path, [])) for path in paths},
        changed=sorted(set(changed)),
        write=frames(hazard.write.stack),
        saves=tuple(frames(save.stack) for save in hazard.saves),
        backward=frames(hazard.backward_stack),
        origin=hazard.origin and (hazard.origin.path, hazard.origin.line),
        branches=hazard.branches,
        must_fail=breaks_on(hazard.spared, project.environment.torch or TABLE_RELEASE),
        builds_only=hazard.uncalled,
        budget=allowance(budget),
    )


def as_loop_job(job: Job, strategy: str | None = None, scripts: tuple[str, ...] = ()) -> Job:
    return replace(job, is_loop=True, strategy=strategy, scripts=scripts)


def through_script(job: Job, project: Project, calls: tuple[Frame, ...]) -> Job:
    """The job, with a script that reading did not see to call the code."""
    text = {calls[0].path: _text(project.pin(calls[0].path), [])}
    return replace(
        job,
        before=text | job.before,
        after=text | job.after,
        write=(calls[0], *job.write),
        saves=tuple((calls[0], *each) for each in job.saves),
        backward=calls,
        only_as_written=True,
    )


def beside(job: Job, hazard: Hazard, known: Iterable[Hazard]) -> Job:
    """The job, told of the hazards that have findings of their own."""

    def place(each: Hazard) -> tuple[str, int] | None:
        """The worker sees a write at its innermost frame in the job's files."""
        calls = reversed(each.write.stack)
        return next(((call.path, call.line) for call in calls if call.path in job.before), None)

    others = [each for each in known if each.key != hazard.key]
    writes = {found for each in others if (found := place(each))} - {place(hazard), *job.changed}
    origins = {(each.origin.path, each.origin.line) for each in others if each.origin}
    return replace(
        job, other_writes=tuple(sorted(writes)), other_origins=tuple(sorted(origins - {job.origin}))
    )


def frames(stack: tuple[Call, ...]) -> tuple[Frame, ...]:
    names = [each.name for each in fields(Frame)]
    return tuple(Frame(**{name: getattr(call, name) for name in names}) for call in stack)


def allowance(budget: Budget) -> Allowance:
    return Allowance(**asdict(budget))


def _text(source: SourceFile, edits: list[TextEdit]) -> Text:
    new = source.with_text(edited(source.text, edits))
    lines = [source.position(original_offset(start, edits))[0] for start in new.line_starts]
    return Text(new.text, lines)
