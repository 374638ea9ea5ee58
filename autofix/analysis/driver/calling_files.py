"""From the definitions that need their callers to the next round of tasks."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from autofix.analysis.driver.files import Task
from autofix.analysis.interpreter.outcome import Outcome
from autofix.analysis.limits import CALLER_ROUNDS, LONG_FILE, MAX_CALLING_FILES
from autofix.analysis.selection.entries import is_a_model
from autofix.index.search import GAP, may_call, may_use_attribute
from autofix.index.users import Callee, Names, Users

# No file without one of these has code that `guesses.starts_training`. Each starts with a literal,
# which lets the regex engine skip ahead quickly.
_MAY_TRAIN = [
    re.compile(each % {b"gap": GAP})
    for each in (
        rb"backward(?<!\wbackward)%(gap)b\(",
        rb"grad(?<!\wgrad)%(gap)b\(",
        rb"optim%(gap)b\.%(gap)b[A-Z]",
        rb"rain(?:(?<=\btrain)|(?<=_train)|(?<=Train))(er|ing)?(_\w+)?%(gap)b\(",
        rb"class[\s\\]++\w*[Tt]rain(er|ing)?(_\w+)?\b",
        rb"fit(?<!\wfit)%(gap)b\(",
    )
]


class Calls:
    def __init__(self, users: Users, unread: dict[str, str]) -> None:
        """`unread` gets a note for each file whose callers are too many."""
        self._users, self._words, self._unread = users, users.words, unread
        self._is_inference_only: dict[Callee, bool] = {}
        self._behind: dict[Callee, list[str]] = {}
        self._revisit: set[Callee] = set()  # Their own files did not know that they matter.
        self._training: dict[str, bool] = {}
        self._turns: dict[str, int] = {}
        self._waiting: set[Callee] = set()
        # For each file, the names that its tasks knew of, and whether each was inference-only.
        self._known: dict[str, dict[str, bool]] = defaultdict(dict)
        self._followed: dict[str, set[str]] = defaultdict(set)
        self._started: set[tuple[str, str, bool]] = set()
        self.too_far: list[Task] = []
        """The tasks that were due after the last round."""

    def rounds(self, paths: list[str]) -> Iterator[list[Task]]:
        """Note each round's outcomes before taking the next.

        Files that train wait for the others, and long ones for the rest of those. They cost the
        most, and would run again for each new callee.
        """
        due, unread = {path: set[str]() for path in paths}, set(paths)
        for number in range(3 * CALLER_ROUNDS):
            if not due:
                return
            turn = max(min(map(self._turn, due)), number // CALLER_ROUNDS)
            chosen = [path for path in due if self._turn(path) <= turn]
            yield [self._task(path, due.pop(path), path in unread) for path in chosen]
            unread.difference_update(chosen)
            for path, names in sorted(self._due().items()):
                due.setdefault(path, set()).update(names)
        self.too_far = [self._task(path, names, False) for path, names in due.items()]

    def note(self, outcome: Outcome) -> None:
        if outcome.callees and not outcome.skipped_calls:
            self._followed[outcome.path].add(outcome.entry_point)
        wanted = dict.fromkeys(outcome.open_functions, True)
        if outcome.needs_callers:
            wanted[outcome.entry_point] = False
        for name, is_inference_only in wanted.items():
            self._want(Callee(outcome.path, name), is_inference_only, outcome.callees)
        # Every caller that can reach a hazard's write has a say in its fix.
        writes = {each.hazard.write.span for each in outcome.suspicions}
        for visit in (each for each in outcome.visits if each.span in writes):
            for path, function, _ in visit.passages:
                callee = Callee(path, function.partition(".")[0])
                if self._users.project.owns(path) and self._want(callee, False, outcome.callees):
                    self._revisit.add(callee)

    def _want(self, callee: Callee, is_inference_only: bool, behind: list[str]) -> bool:
        is_new = self._is_inference_only.get(callee) not in (is_inference_only, False)
        if is_new:
            self._is_inference_only[callee] = self._known[callee.path][callee.name] = (
                is_inference_only
            )
            self._behind[callee] = behind
            self._waiting.add(callee)
        return is_new

    def _due(self) -> dict[str, set[str]]:
        """For each file, the callees that it has not yet been searched for."""
        due: dict[str, set[str]] = defaultdict(set)
        for callee, users in self._users.of(sorted(self._waiting)).items():
            is_inference_only = self._is_inference_only[callee]
            if callee in self._revisit:
                users[callee.path] = {callee.name}
            for path in self._chosen(callee, users):
                known = self._known[path]
                for name in self._behind[callee]:
                    known.setdefault(name, True)
                for name in (callee.name, *users[path]):
                    known[name] = known.get(name, True) and is_inference_only
                    if (path, name, is_inference_only) not in self._started:
                        self._started.add((path, name, is_inference_only))
                        due[path].add(name)
        self._waiting.clear()
        return due

    def _task(self, path: str, names: Iterable[str], is_first: bool) -> Task:
        known = self._known[path]
        inference_only = frozenset(filter(known.get, known))
        followed = frozenset(self._followed[path])
        return Task(path, frozenset(names), frozenset(known), inference_only, is_first, followed)

    def _chosen(self, callee: Callee, users: Names) -> list[str]:
        paths = list(users)
        if self._is_inference_only[callee] and not is_a_model(callee.name):
            method = callee.name.partition(".")[2]
            paths = [p for p in paths if not method or self._may_use(p, method) or self._trains(p)]
        if len(paths) > MAX_CALLING_FILES:
            paths.sort(key=lambda path: (not self._trains(path), _distance(callee.path, path)))
            if not self._is_inference_only[callee] or self._trains(paths[MAX_CALLING_FILES]):
                why = f"{len(paths)} files use `{callee.name}`, and {MAX_CALLING_FILES} were read"
                self._unread.setdefault(callee.path, why)
        return paths[:MAX_CALLING_FILES]

    def _may_use(self, path: str, method: str) -> bool:
        return self._words.has(path, method) and may_use_attribute(self._words.data(path), method)

    def _turn(self, path: str) -> int:
        if path not in self._turns:
            data = self._words.data(path)
            self._turns[path] = may_call(data, "backward") and 1 + (len(data) >= LONG_FILE)
        return self._turns[path]

    def _trains(self, path: str) -> bool:
        if path not in self._training:
            data = self._words.data(path)
            self._training[path] = any(each.search(data) for each in _MAY_TRAIN)
        return self._training[path]


def _distance(home: str, path: str) -> int:
    return os.path.relpath(home, os.path.dirname(path)).count(os.sep)
