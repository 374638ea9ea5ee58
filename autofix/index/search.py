"""Searches of a file's bytes, which choose the files to parse and decide nothing else.

Each may find too much, as in a comment. None may miss for the way that the code is laid out, so
tokens are joined by `GAP`, and all but the start of a match is a lookahead: what a comment seems to
open cannot swallow the code after it.
"""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property

from autofix.source.words import words_in

# What may stand between two tokens, and the same with the brackets that only group.
GAP = rb"(?:[\s\\]|#[^\r\n]*+)*+"
OPENING = rb"(?:[\s\\(]|#[^\r\n]*+)*+"
QUOTE = rb"""(?:[rRuU]?["']++)"""
_SPACE = rb"(?:[ \t\f]|\\\r?\n|\\\r)"
_WORD = rb"[\w\x80-\xff]++"
_REST_OF_LINE = rb"(?:\\\r?\n|\\\r|[^\r\n#;])*+"

_COMMENT = re.compile(rb"#[^\r\n]*")
_FROM_IMPORT = re.compile(
    rb"from(?=((?:%b|\.|(?!import\b)%b){1,200}+)import%b*+(\((?:#[^\r\n]*+|[^)(])*+|%b))"
    % (_SPACE, _WORD, _SPACE, _REST_OF_LINE)
)
_IMPORT = re.compile(
    rb"import(?=(?:_module|__)%b\(%b([^\r\n]*)|%b(%b))" % (GAP, GAP, _SPACE, _REST_OF_LINE)
)
_ALIAS = re.compile(
    rb"\n(?=(%b)%b*+(?::[^=#]{1,200}+)?=%b(?:%b%b\.%b)*+(%b)[ \t)]*+(?:[\r\n#;]|\Z))"
    % (_WORD, _SPACE, OPENING, _WORD, GAP, GAP, _WORD)
)
_REGISTERED = re.compile(
    rb"@(?=%b(?:%b%b\.%b)*?\w*(?i:regist)(?:[\w.]|%b)*+(?:\(%b(?:\w+%b=%b)?%b([^\"'\r\n]+))?"
    rb"(?s:.){0,20000}?[\r\n][ \t]*(?:class|def)%b++(%b))"
    % (OPENING, _WORD, GAP, GAP, _SPACE, OPENING, GAP, OPENING, QUOTE, _SPACE, _WORD)
)
_LOOKUP = re.compile(
    rb"getattr(?=%b\(%b(?:%b%b\.%b)*+(%b))" % (GAP, OPENING, _WORD, GAP, GAP, _WORD)
)
_WRITE = re.compile(rb"[-+*/|&]=|\][\s\\]*=(?!=)|[a-z]_[\s\\]*\(|inplace|True\s*\)|\bout\s*=")
_CLASS = re.compile(rb"class%b++(%b)" % (_SPACE, _WORD))


def searchable(text: str) -> str:
    """With identifiers as Python's parser spells them."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text)


def may_use_attribute(data: bytes, name: str) -> bool:
    word = name.encode()
    return b"." + word in data or re.search(rb"\.%b%b" % (GAP, re.escape(word)), data) is not None


def may_call(data: bytes, name: str) -> bool:
    word = name.encode()
    return re.search(rb"%b(?<!\w%b)%b\(" % (word, word, GAP), data) is not None


def writes_in(data: bytes) -> int:
    """How many in-place writes and `inplace` flags there may be."""
    return len(_WRITE.findall(data))


def looked_into(data: bytes) -> set[str]:
    """The last name of what each `getattr` is given."""
    return set(map(_text, _LOOKUP.findall(data)))


def classes_in(data: bytes) -> set[str]:
    return set(map(_text, _CLASS.findall(data)))


def registered_in(data: bytes) -> set[tuple[str, str]]:
    """The key and the name of each definition that a decorator may enter into a registry."""
    entries = _REGISTERED.findall(data) if b"egist" in data or b"EGIST" in data else ()
    return {(_text(key or name), _text(name)) for key, name in entries}


def _text(word: bytes) -> str:
    return word.decode(errors="replace")


class Sources:
    """Where the names of a file may come from."""

    def __init__(self, path: str, data: bytes, keys: tuple[str, ...]) -> None:
        """`keys` are those of a config that name what to build."""
        self.path, self.data, self._keys = path, data, keys

    @cached_property
    def entries(self) -> set[str]:
        """The last name of what stands under those keys, in Python or YAML."""
        value = rb"""["']*+%b[:=]%b%b?+(?:\w+\.)*+(\w++)(?![.(])""" % (GAP, OPENING, QUOTE)
        patterns = (rb"%b(?<!\w%b)(?=%b)" % (k, k, value) for k in map(str.encode, self._keys))
        return {_text(name) for each in patterns for name in re.findall(each, self.data)}

    @cached_property
    def registered(self) -> set[tuple[str, str]]:
        return registered_in(self.data)

    def quotes(self, name: str) -> bool:
        return any(b"%b%b%b" % (mark, name.encode(), mark) in self.data for mark in (b'"', b"'"))

    def may_import(self, name: str, providers: set[bytes]) -> bool:
        """From any of the modules, which go by the last part of their names."""
        if sources := self._from_imports.get(name.encode()):
            if not sources.isdisjoint(providers):
                return True
        if not self._modules.isdisjoint(providers):
            if self.quotes(name) or may_use_attribute(self.data, name):
                return True
        return not self.starred.isdisjoint(providers) or self._runs_scripts

    @cached_property
    def starred(self) -> set[bytes]:
        return self._from_imports.get(b"*", set())

    def aliases(self, name: str) -> set[str]:
        """From `import name as alias` and a top-level `alias = name`, and a registry's keys."""
        keys = {key for key, each in self.registered if each == name and key.isidentifier()}
        return (keys | self._renamed.get(name.encode(), set())) - {name}

    @cached_property
    def _runs_scripts(self) -> bool:
        return b"%run" in self.data

    @cached_property
    def _import_lists(self) -> list[tuple[bytes, list[bytes]]]:
        """For each `from`, the last part of the module's name and the words after `import`."""
        found = []
        for spaced, names in _FROM_IMPORT.findall(self.data):
            source = spaced.translate(None, b" \t\f\\\r\n")
            folder = self.path.rsplit(os.sep, len(source))[0]
            last = source.rpartition(b".")[2] or os.fsencode(os.path.basename(folder))
            found.append((last, words_in(_COMMENT.sub(b"", names)) + [b"*"] * (names[:1] == b"*")))
        return found

    @cached_property
    def _from_imports(self) -> dict[bytes, set[bytes]]:
        found = defaultdict(set)
        for source, words in self._import_lists:
            for word in words:
                found[word].add(source)
        return found

    @cached_property
    def _modules(self) -> set[bytes]:
        """The names that may stand for a module."""
        plain = b" ".join(map(b"".join, _IMPORT.findall(self.data)))
        return {*self._from_imports, *words_in(plain)}

    @cached_property
    def _renamed(self) -> dict[bytes, set[str]]:
        found = defaultdict(set)
        for _, words in self._import_lists:
            for name, word, alias in zip(words, words[1:], words[2:], strict=False):
                if word == b"as":
                    found[name].add(_text(alias))
        for alias, name in _ALIAS.findall(self.data):
            found[name].add(_text(alias))
        return found
