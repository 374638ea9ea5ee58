"""Find the files that may use a definition, before any of them is parsed.

All searches go through the project's words. They differ in what the asker can afford to miss:

    naming      every file with a word, for a method, whose receiver could be anything
    of_module   every file that could reach a module's names, for a proof
    importing   those that may import one name from given modules
    of          those that import a definition, at any remove, or look it up, for the analysis
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import filterfalse
from typing import NamedTuple

from autofix.index import search
from autofix.index.closure import reachable
from autofix.index.search import Sources
from autofix.source.discovery import is_config
from autofix.source.project import Project
from autofix.source.words import PACKAGE_IMPORT, STAR_IMPORT

_LOOKS_UP_MEMBERS = ("getattr", "vars", "__dict__", "getmembers", "eval", "run")


class Callee(NamedTuple):
    path: str
    name: str
    """A top-level name, or `Class.method`."""

    @property
    def head(self) -> str:
        return self.name.partition(".")[0]


# For each file, the names under which it may know a definition.
Names = dict[str, set[str]]


class Users:
    def __init__(self, project: Project, config_keys: tuple[str, ...] = ()) -> None:
        """Under the `config_keys`, a config names what to build."""
        self.project, self.words, self._config_keys = project, project.words, config_keys
        self._looked_into: dict[str, set[str]] = {}

    def _sources(self, path: str) -> Sources:
        return Sources(path, self.words.data(path), self._config_keys)

    def _files_with(self, words: set[str]) -> dict[str, list[str]]:
        self.words.look_up(words)
        return {each: self.words.files_with(each) for each in words}

    def naming(self, word: str, home: str) -> list[str]:
        """The nearest first, as in the next two."""
        return nearest_first(home, filterfalse(is_config, self.words.files_with(word)))

    def of_module(self, path: str, names: Iterable[str]) -> list[str]:
        words, (folder, file) = self.words, os.path.split(path)
        found = set(words.files_with(module_name(path)))
        if file == "__init__.py":  # Relative imports do not spell its name.
            inside = (each for each in self.project.files if each.startswith(folder + os.sep))
            found |= {each for each in inside if words.has(each, PACKAGE_IMPORT)}
        wanted = {*names, *_LOOKS_UP_MEMBERS, STAR_IMPORT}
        return nearest_first(path, (each for each in found - {path} if words.has_any(each, wanted)))

    def importing(self, name: str, home: str, providers: Iterable[str]) -> list[str]:
        modules = set(map(os.fsencode, providers))
        others = (each for each in self.naming(name, home) if each != home)
        return [each for each in others if self._sources(each).may_import(name, modules)]

    def of(self, callees: Iterable[Callee]) -> dict[Callee, Names]:
        """The other files that may use each definition, under its own name or another."""
        found: dict[Callee, Names] = {callee: defaultdict(set) for callee in callees}
        pending = {(Callee(each.path, each.head), each) for each in found}
        done = set(pending)
        while pending:
            holders = self._files_with({known.name for known, _ in pending})
            texts = {path: self._sources(path) for path in set().union(*holders.values())}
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
        self._add_lookups(found)
        return found

    def _add_lookups(self, found: dict[Callee, Names]) -> None:
        """`getattr(module, name)` may give any definition, so the module's name stands for it."""
        names = {each: module_name(each.path) for each in found if "." not in each.name}
        holders = self._files_with(set(names.values()))
        for callee, module in names.items():
            for path in holders[module]:
                if path != callee.path and self.words.has(path, "getattr"):
                    if path not in self._looked_into:
                        self._looked_into[path] = search.looked_into(self.words.data(path))
                    if module in self._looked_into[path]:
                        found[callee][path].add(module)

    def _using(self, known: Callee, holders: list[str], texts: dict[str, Sources]) -> list[Sources]:
        """Those that name a module which has the definition. Each can pass it on in turn."""
        providers = {_module(known.path)}
        left = [texts[path] for path in holders if path != known.path]
        home = texts.get(known.path)
        is_key = home is not None and any(key == known.name for key, _ in home.registered)
        found = [text for text in left if _looks_up(text, known.name, is_key)]
        left = [text for text in _without(left, found) if not is_config(text.path)]
        if left:
            providers |= self._starring(providers)
        while more := [text for text in left if text.may_import(known.name, providers)]:
            found += more
            left = _without(left, more)
            providers |= {_module(text.path) for text in more}
            providers |= self._starring(providers)
        return found

    def _starring(self, providers: set[bytes]) -> set[bytes]:
        """The modules that pass the providers' names on with `import *`, at any remove."""
        return set(reachable(providers, lambda each: self._star_importers.get(each, ())))

    @cached_property
    def _star_importers(self) -> dict[bytes, set[bytes]]:
        found = defaultdict(set)
        for path in self.words.files_with(STAR_IMPORT):
            for source in self._sources(path).starred:
                found[source].add(_module(path))
        return found


def module_name(path: str) -> str:
    folder, file = os.path.split(path)
    return os.path.basename(folder) if file == "__init__.py" else file.partition(".")[0]


def nearest_first(home: str, paths: Iterable[str]) -> list[str]:
    def distance(path: str) -> tuple[int, str]:
        shared = os.path.commonpath([home, path]).count(os.sep) + 1
        return home.count(os.sep) + path.count(os.sep) - 2 * shared, path

    return sorted(paths, key=distance)


def _without(texts: list[Sources], taken: list[Sources]) -> list[Sources]:
    gone = set(taken)
    return [text for text in texts if text not in gone]


def _module(path: str) -> bytes:
    return os.fsencode(module_name(path))


def _looks_up(text: Sources, name: str, is_key: bool) -> bool:
    """A registry or a config needs no import."""
    word, data = name.encode(), text.data
    if not is_key and not name[0].isupper():
        return False
    is_quoted = is_config(text.path) or word + b'"' in data or word + b"'" in data
    return is_quoted and ((is_key and text.quotes(name)) or name in text.entries)
