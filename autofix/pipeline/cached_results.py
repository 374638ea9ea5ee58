"""What is cached: whole analyses, the work on single files, and the fixes that `check` shows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from autofix.analysis.driver.engine import Analysis, Runner, analyse
from autofix.analysis.driver.files import Result, Task
from autofix.analysis.execution.modules import EVERY_FILE
from autofix.analysis.interpreter.outcome import Outcome
from autofix.fixing.candidate import Candidate
from autofix.hazard import Hazard
from autofix.pipeline.cache import Cache, digest
from autofix.portable.codec import decode, encode
from autofix.rule import Rule
from autofix.source.project import Project

_TASKS = "files"


@dataclass(slots=True)
class _Stored:
    hazards: list[Hazard]
    outcomes: list[Outcome]
    errors: dict[str, str]
    crashed: list[str]
    unread_callers: dict[str, str]


def analysis(cache: Cache, project: Project, files: list[str], run: Runner) -> Analysis:
    name = "run-" + digest(files)
    entry = cache.load(name)
    if (value := cache.value_of(entry)) is not None:
        stored = decode(_Stored, value)
        known = stored.hazards, stored.outcomes, stored.errors
        return Analysis(*known, set(entry[0]), stored.crashed, stored.unread_callers)
    # Hashed before they are analysed, so that an edit in between is a miss next time.
    for path in (*project.files, *project.configs, *files):
        cache.content(path)
    tasks: dict[str, Any] = cache.load(_TASKS) or {}
    found = analyse(project, files, lambda batch: _results(cache, project, tasks, batch, run))
    cache.store(_TASKS, tasks)
    writes = {hazard.write.span for hazard in found.hazards}
    kept = [
        each
        for each in found.outcomes
        if each.cut_short or each.suspicions or any(v.span in writes for v in each.visits)
    ]
    # Any file of the project may turn out to be a caller.
    found = replace(found, inputs={*found.inputs, *project.files, *project.configs, *files})
    stored = _Stored(found.hazards, kept, found.errors, found.crashed, found.unread_callers)
    cache.store(name, cache.entry(encode(stored), found.inputs))
    return found


def _results(
    cache: Cache, project: Project, known: dict[str, Any], tasks: list[Task], run: Runner
) -> Iterator[Result]:
    keys = list(map(_key_of, tasks))
    values = [cache.value_of(known.get(key)) for key in keys]
    fresh = iter(run([task for task, value in zip(tasks, values, strict=True) if value is None]))
    for task, key, value in zip(tasks, keys, values, strict=True):
        if value is not None:
            yield decode(Result, value)
            continue
        result = next(fresh)
        inputs = {
            task.path,
            *result.inputs,
            *(project.files if EVERY_FILE in result.inputs else ()),
        }
        known[key] = cache.entry(encode(result), inputs - {EVERY_FILE})
        yield result


def _key_of(task: Task) -> str:
    names = task.callees, task.known, task.inference_only, task.followed
    return digest(task.path, task.is_first, *map(sorted, names))


def first_candidates(
    cache: Cache,
    project: Project,
    found: Analysis,
    claimed: list[tuple[Hazard, Rule]],
    compute: Callable[[], list[list[Candidate]]],
) -> list[list[Candidate]]:
    name = "fixes-" + digest([(h.key, r.code, r.fixes, r.unsafe_fixes) for h, r in claimed])
    value = cache.value_of(cache.load(name))
    if value is not None:
        return [[decode(Candidate, each) for each in found] for found in value]
    errors = dict(found.errors)
    candidates = compute()
    # Any file may wrap a loop's models, and why a loop has no repair is not kept.
    loops = [each for (h, _), each in zip(claimed, candidates, strict=True) if h.is_of_a_loop]
    if found.errors == errors and all(loops):
        inputs = {*found.inputs, *(project.files if loops else ())}
        cache.store(name, cache.entry(encode(candidates), inputs))
    return candidates
