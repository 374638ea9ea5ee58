"""Which files hold which words. This only chooses the files to parse, and decides nothing else."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection

from autofix.source.errors import SourceError

# These count as words of a file that has `from x import *`, and of one with `from . import x`.
STAR_IMPORT, PACKAGE_IMPORT = "*", "."
# Up to this many words, searching every file for each beats splitting it.
_FEW_WORDS = 12
_SPACE = rb"(?:[ \t\f]|\\\r?\n|\\\r)"
_STAR_IMPORT = re.compile(rb"import%b*+\*" % _SPACE)
_WORDS_ONLY = bytes(c if chr(c).isalnum() or c == ord("_") or c > 127 else 32 for c in range(256))


def words_in(data: bytes) -> list[bytes]:
    return data.translate(_WORDS_ONLY).split()


class Words:
    def __init__(self, paths: Callable[[], list[str]], read: Callable[[str], bytes]) -> None:
        self._paths, self._read = paths, read
        self._words: dict[str, bytes] = {}  # Joined by spaces, as a set takes ten times the room.
        self._holders: dict[str, list[str]] = {}

    def data(self, path: str) -> bytes:
        """Nothing for a file that cannot be read."""
        try:
            return self._read(path)
        except SourceError:
            return b""

    def has(self, path: str, word: str) -> bool:
        return f" {word} ".encode() in self._of(path)

    def may_provide(self, path: str, name: str) -> bool:
        """Whether a module may bind the name, itself or by `import *`."""
        return self.has(path, name) or self.has(path, STAR_IMPORT)

    def has_any(self, path: str, words: Collection[str]) -> bool:
        return not {each.encode() for each in words}.isdisjoint(self._of(path).split())

    def files_with(self, word: str) -> list[str]:
        self.look_up([word])
        return self._holders[word]

    def look_up(self, words: Collection[str]) -> None:
        """Find the files of many words in one pass."""
        wanted = {each.encode() for each in words if each not in self._holders}
        is_rare = len(self._holders) + len(wanted) <= _FEW_WORDS
        found: dict[bytes, list[str]] = defaultdict(list)
        for path in self._paths() if wanted else ():
            data = self.data(path) if is_rare and path not in self._words else None
            if data is not None and not any(each in data for each in wanted):
                continue
            held = self._of(path, data)
            if len(wanted) > _FEW_WORDS:
                present = wanted.intersection(held.split())
            else:
                present = {each for each in wanted if b" %b " % each in held}
            for each in present:
                found[each].append(path)
        self._holders |= {each.decode(): found[each] for each in wanted}

    def _of(self, path: str, data: bytes | None = None) -> bytes:
        if path not in self._words:
            data = data or self.data(path)
            words = set(words_in(data))
            if _STAR_IMPORT.search(data):
                words.add(STAR_IMPORT.encode())
            if b". import" in data or b".import" in data:
                words.add(PACKAGE_IMPORT.encode())
            self._words[path] = b" ".join([b"", *words, b""])
        return self._words[path]
