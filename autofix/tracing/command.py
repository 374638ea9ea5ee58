"""A command that is run several times, none of which may cost the user a file."""

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace

from autofix.config.environments import environment_of_command
from autofix.guard import landlock
from autofix.probe.events import Request
from autofix.tracing import launcher

_SHELL_SYNTAX = frozenset("();<>|&")


def split(command: str, windows: bool = os.name == "nt") -> list[str]:
    """The words of `--run`. A command with pipes, `&&` or leading variables goes to the shell."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if windows:  # There a backslash is part of a path, and only double quotes group words.
        lexer.escape, lexer.quotes = "", '"'
    words = list(lexer)
    if not words:
        raise ValueError("it is empty")
    if windows:
        if any(each and set(each) <= _SHELL_SYNTAX for each in words):
            raise ValueError("on Windows, put a command with `&&`, `|` or `>` in a script")
        return words
    tokens = shlex.shlex(command, punctuation_chars=True)
    needs_shell = "=" in words[0] or any(set(each) <= _SHELL_SYNTAX for each in tokens)
    return ["sh", "-c", command] if needs_shell else words


class Command:
    """Each run is sealed from its start, so all find the same files and none changes any.

    A command that does not get to its bug that way is sealed only from there on, as under `trace`.
    """

    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        # Without the kernel's help, only a Python process can be sealed.
        self._sealed = landlock.is_available() or environment_of_command(words) is not None
        self._first: launcher.Run | None = None

    def run(self, request: Request) -> launcher.Run:
        """The first has to be of the code as it is."""
        if self._first is None:
            self._first = self._find_the_bug(request)
            return self._first
        bug = self._first.dies_after
        run = launcher.run(self.words, replace(request, sealed=self._sealed, dies_after=bug))
        run.fell_short = run.cut is not None and run.passes < (bug or 1)
        return run

    def _find_the_bug(self, request: Request) -> launcher.Run:
        _announce(f"`{shlex.join(self.words)}` will run more than once")
        if self._sealed:
            run = launcher.run(self.words, replace(request, sealed=True))
            if run.runtime_events or not (run.cut or run.status):
                return run
            why = run.cut or run.failure
            _announce(f"with its file writes held back, it did not reach the bug: {why}")
            self._sealed = False
        _announce("up to the bug, each run will write the files that your own run would")
        return launcher.run(self.words, request)


def _announce(text: str) -> None:
    print(f"autofix: {text}", file=sys.stderr)
