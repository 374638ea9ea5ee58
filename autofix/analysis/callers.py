"""Find the files that may use a function or class, from their text alone."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from autofix.analysis import guesses
from autofix.analysis.limits import FEW_NAMES
from autofix.source.discovery import is_config
from autofix.source.file import SourceError
from autofix.source.project import Project

_WORDS_ONLY = bytes(c if chr(c).isalnum() or c == ord("_") or c > 127 else 32 for c in range(256))
_FROM_IMPORT = re.compile(rb"from +([\w.]+) +import *(\([^)]*|(?:\\\r?\n|[^\n#;])*)")
_IMPORT = re.compile(rb"import(?<!\w import)(?:_module\(|__\(| )[^\n]*")


class Callee(NamedTuple):
    path: str
    name: str
    """A top-level name, or `Class.method`."""

    @property
    def head(self) -> str:
        return self.name.partition(".")[0]


# For each file, the names under which it may know a definition.
Users = dict[str, set[str]]


class Mentions:
    """Searches a project for names, and remembers the words of each file that it had to split."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._words: dict[str, bytes] = {}
        self._with_stars: set[str] = set()

    def data(self, path: str) -> bytes:
        try:
            data = self.project.data(path)
        except SourceError:
            return b""
        if b"import *" in data:
            self._with_stars.add(path)
        return data

    def has(self, path: str, word: str) -> bool:
        return f" {word} ".encode() in self._words_of(path)

    def _words_of(self, path: str, data: bytes | None = None) -> bytes:
        if path not in self._words:
            words = set((data or self.data(path)).translate(_WORDS_ONLY).split())
            self._words[path] = b" ".join([b"", *words, b""])
        return self._words[path]

    def files_with(self, words: Collection[str]) -> dict[str, list[str]]:
        """For each word, the files that hold it."""
        wanted = {word.encode() for word in words}
        found: dict[str, list[str]] = defaultdict(list)
        for path in (*self.project.files, *self.project.configs) if wanted else ():
            if len(wanted) > FEW_NAMES:
                held = wanted.intersection(self._words_of(path).split())
            else:
                data = self._words.get(path) or self.data(path)
                held = {
                    w for w in wanted if w in data and b" %b " % w in self._words_of(path, data)
                }
            for word in held:
                found[word.decode()].append(path)
        return found

    def users(self, callees: Iterable[Callee]) -> dict[Callee, Users]:
        """The other files that may use each definition, under its own name or another."""
        found: dict[Callee, Users] = {callee: defaultdict(set) for callee in callees}
        pending = {(Callee(each.path, each.head), each) for each in found}
        done = set(pending)
        while pending:
            holders = self.files_with({known.name for known, _ in pending})
            texts = {path: _Text(path, self.data(path)) for path in set().union(*holders.values())}
            using = {k: self._using(k, holders[k.name], texts) for k in {k for k, _ in pending}}
            renamed = set()
            for known, callee in pending:
                method = callee.name.partition(".")[2]
                for text in using[known]:
                    found[callee][text.path].add(known.name + "." * bool(method) + method)
                for text in [*using[known], *filter(None, [texts.get(known.path)])]:
                    for alias in text.aliases(known.name):
                        renamed.add((Callee(text.path, alias), callee))
                        if text.path != callee.path:
                            found[callee][text.path].add(alias + "." * bool(method) + method)
            pending = renamed - done
            done |= pending
        return found

    def _using(self, known: Callee, holders: list[str], texts: dict[str, "_Text"]) -> list["_Text"]:
        """Those that name a module which has the definition. Each can pass it on in turn."""
        providers = {module_name(known.path)}
        left = [texts[path] for path in holders if path != known.path]
        home = texts.get(known.path)
        is_key = home is not None and known.name in home.registered
        found = [text for text in left if text.looks_up(known.name, is_key)]
        left = [text for text in _without(left, found) if not is_config(text.path)]
        if left:
            providers |= self._starring(providers)
        while more := [text for text in left if text.may_import(known.name, providers)]:
            found += more
            left = _without(left, more)
            providers |= {module_name(text.path) for text in more}
            providers |= self._starring(providers)
        return found

    def _starring(self, providers: set[bytes]) -> set[bytes]:
        """The modules that pass the providers' names on with `import *`, at any remove."""
        found, pending = set(providers), list(providers)
        while pending:
            more = self._star_importers.get(pending.pop(), set()) - found
            found |= more
            pending += more
        return found

    @cached_property
    def _star_importers(self) -> dict[bytes, set[bytes]]:
        """Every file has been read by the time that this is asked."""
        found = defaultdict(set)
        for path in list(self._with_stars):
            for source in _Text(path, self.data(path)).starred:
                found[source].add(module_name(path))
        return found


def _without(texts: list["_Text"], taken: list["_Text"]) -> list["_Text"]:
    gone = set(taken)
    return [text for text in texts if text not in gone]


def module_name(path: str) -> bytes:
    folder, file = os.path.split(path)
    name = os.path.basename(folder) if file == "__init__.py" else os.path.splitext(file)[0]
    return os.fsencode(name)


class _Text:
    """What a file's text says about where its names come from."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path, self.data = path, data

    @cached_property
    def registered(self) -> dict[str, str]:
        """The definitions that it enters into a registry, by their keys."""
        entries = guesses.REGISTERED.findall(self.data) if b"egist" in self.data else ()
        return {(key or name).decode(errors="replace"): name.decode() for key, name in entries}

    def looks_up(self, name: str, is_key: bool) -> bool:
        """A registry or a config needs no import."""
        word, data = name.encode(), self.data
        if not is_key and not name[0].isupper():
            return False
        is_quoted = is_config(self.path) or word + b'"' in data or word + b"'" in data
        if is_quoted and is_key and (b'"%b"' % word in data or b"'%b'" % word in data):
            return True
        return is_quoted and guesses.has_config_entry(data, word)

    def may_import(self, name: str, providers: set[bytes]) -> bool:
        word, data = name.encode(), self.data
        sources = self._from_imports.get(word)
        if sources and not sources.isdisjoint(providers):
            return True
        if not self._modules.isdisjoint(providers):
            if b"." + word in data or b'"%b"' % word in data or b"'%b'" % word in data:
                return True
        starts = (b"def %b(" % word, b"class %b(" % word, b"class %b:" % word)
        if sources or (self.starred.isdisjoint(providers) and not self._runs_scripts):
            return False
        # The name may mean something else there.
        return not any(data.startswith(start) or b"\n" + start in data for start in starts)

    @cached_property
    def _runs_scripts(self) -> bool:
        return b"%run" in self.data

    @cached_property
    def _from_imports(self) -> dict[bytes, set[bytes]]:
        """For each name that is imported from a module, the last part of that module's name."""
        found = defaultdict(set)
        for source, names in _FROM_IMPORT.findall(self.data):
            folder = self.path.rsplit(os.sep, len(source))[0]
            last = source.rpartition(b".")[2] or os.fsencode(os.path.basename(folder))
            for name in names.translate(_WORDS_ONLY).split() + [b"*"] * names.startswith(b"*"):
                found[name].add(last)
        return found

    @cached_property
    def _modules(self) -> set[bytes]:
        """The names that may stand for a module."""
        plain = b" ".join(_IMPORT.findall(self.data)).translate(_WORDS_ONLY).split()
        return {*self._from_imports, *plain}

    @cached_property
    def starred(self) -> set[bytes]:
        return self._from_imports.get(b"*", set())

    def aliases(self, name: str) -> set[str]:
        """From `import name as alias` and a top-level `alias = name`, and a registry's keys."""
        word, data = name.encode(), self.data
        found = {
            key for key, each in self.registered.items() if each == name and key.isidentifier()
        }
        start = data.find(word)
        while start >= 0:
            end = start + len(word)
            if data.startswith((b" as ", b"\n", b"\r", b"  #"), end) or end == len(data):
                line = data[data.rfind(b"\n", 0, start) + 1 : start]
                renamed = _STARTS_A_NAME.search(line) and _RENAMED.match(data, end)
                if match := renamed or _ASSIGNED.fullmatch(line):
                    found.add(match[1].decode())
            start = data.find(word, end)
        return found - {name}


_RENAMED, _ASSIGNED = re.compile(rb" as (\w+)"), re.compile(rb"(\w+) *= *(?:\w+\.)*")
_STARTS_A_NAME = re.compile(rb"(?:import\b.*|^)[ \t(,]$|^[\s\w,]+\s$")
