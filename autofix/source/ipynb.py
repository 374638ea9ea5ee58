"""The `.ipynb` format: the code of its cells, and edits to that code within the JSON's own text.

The JSON is never written out again. Each program indents, orders and escapes it in its own way.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from autofix.source import limits
from autofix.source.edits import TextEdit, edited
from autofix.source.errors import SourceError

_PUNCTUATION = re.compile(r"[\s,:\ufeff]*")
# One character of a string's value, as the JSON spells it.
_CHARACTER = re.compile(r"(?i)\\ud[89ab]..\\ud[c-f]..|\\u....|\\.|.", re.DOTALL)
_DECODER = json.JSONDecoder()


def cells_of(data: bytes) -> list[str | None]:
    """The source of each cell, or None for one that holds no Python."""
    document = _document(data)
    is_python = _is_python(
        _member(document, "metadata", "kernelspec", "language")
        or _member(document, "metadata", "language_info", "name")
    )
    cells: list[str | None] = []
    for number, cell in enumerate(document["cells"], 1):
        language = _member(cell, "metadata", "vscode", "languageId")
        if _member(cell, "cell_type") != "code" or not is_python or not _is_python(language):
            cells.append(None)
            continue
        source = cell.get("source") or ""
        parts = source if isinstance(source, list) else [source]
        if not all(isinstance(part, str) for part in parts):
            raise SourceError(f"not a notebook: the source of cell {number} is not text")
        cells.append("".join(parts))
    size = sum(len(cell) for cell in cells if cell)
    limits.check_size(size, limits.MAX_PYTHON_BYTES, "the notebook's code")
    return cells


def _document(data: bytes) -> dict[str, Any]:
    if not data or data.isspace():  # As an editor creates it.
        return {"cells": []}
    if data.startswith(b"version https://git-lfs"):
        raise SourceError("a Git LFS pointer, not a notebook; run `git lfs pull`")
    if len(data) > limits.MAX_NOTEBOOK_VALUES < sum(map(data.count, (b",", b"[", b"{"))):
        raise SourceError(
            f"the notebook is over the limit of {limits.MAX_NOTEBOOK_VALUES:,} JSON values; "
            "clear its outputs"
        )
    try:
        document = json.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise SourceError("not a notebook: Jupyter reads only UTF-8") from None
    except ValueError as error:
        raise SourceError(f"not a notebook: invalid JSON: {error}") from None
    except RecursionError:
        raise SourceError("nested too deeply to parse") from None
    if _member(document, "worksheets") is not None:
        raise SourceError("notebook format 3 is not read; save the notebook from Jupyter first")
    if not isinstance(_member(document, "cells"), list):
        raise SourceError("not a notebook: it has no list of cells")
    return dict(document)


def _member(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _is_python(language: Any) -> bool:
    return not language or bool(re.search("python|pyspark", str(language).lower()))


def with_edits(data: bytes, by_cell: dict[int, list[TextEdit]]) -> bytes:
    """The edits count their offsets in the source of their cell. Cells count from 1."""
    raw = data.decode()
    replacements: list[TextEdit] = []
    cells = _value_at(raw, _skip(raw, 0), "cells")
    for number, (start, _) in enumerate(_children(raw, cells), 1):
        if number in by_cell:
            replacements += _raw_edits(raw, _value_at(raw, start, "source"), by_cell[number])
    return edited(raw, replacements).encode()


def _raw_edits(raw: str, source: int, edits: list[TextEdit]) -> Iterator[TextEdit]:
    in_lines = raw[source] == "["
    strings = list(_children(raw, source)) if in_lines else [(source, _end(raw, source))]
    starts = [
        found.start()
        for first, end in strings
        for found in _CHARACTER.finditer(raw, first + 1, end - 1)
    ]
    starts.append(strings[-1][1] - 1)
    between = "," + raw[source + 1 : strings[0][0]]
    if len(strings) > 1:
        between = raw[strings[0][1] : strings[1][0]]
    line_break = f'\\n"{between}"' if in_lines else "\\n"
    for edit in edits:
        lines = (json.dumps(n, ensure_ascii=raw.isascii())[1:-1] for n in edit.text.split("\n"))
        yield TextEdit(edit.path, starts[edit.start], starts[edit.end], line_break.join(lines))


def _children(raw: str, container: int) -> Iterator[tuple[int, int]]:
    """The extents of an array's items, or of an object's keys and values in turn."""
    position = _skip(raw, container + 1)
    while raw[position] not in "]}":
        end = _end(raw, position)
        yield position, end
        position = _skip(raw, end)


def _value_at(raw: str, container: int, key: str) -> int:
    children = list(_children(raw, container))
    members = zip(children[::2], children[1::2], strict=True)
    return {json.loads(raw[slice(*name)]): value[0] for name, value in members}[key]


def _skip(raw: str, position: int) -> int:
    found = _PUNCTUATION.match(raw, position)
    return found.end() if found else position


def _end(raw: str, position: int) -> int:
    return _DECODER.raw_decode(raw, position)[1]
