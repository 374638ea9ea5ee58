"""The lines that a program printed, from the forms that logs are exported and copied in."""

import csv
import html
import json
import re
from collections.abc import Iterable, Iterator, Sequence

_JSON_START = re.compile(r"""[\s\[,]*[{"]|[^{"(=]*\{"\w+":.*\}\s*$""")
_JSON_STRING = re.compile(
    r'(?:"(?P<key>[\w@.-]+)"\s*:\s*)?(?P<string>"(?:[^"\\]|\\.)*+")(?!\s*:)|"(?:[^"\\]|\\.)*+"'
)
# The fields in which Kaggle, Docker, the clouds and the usual loggers keep a line.
_TEXT_FIELD = re.compile(
    r"(?i)^(data|log|line|body|content)$|message|msg|text|exc|error|trace|evalue"
)
_CSV_FRAME = re.compile(r'File ""[^"]+"", line')
_TYPOGRAPHY = str.maketrans("\xa0\u201c\u201d\u2018\u2019", " \"\"''", "\u200b")
_HTML = re.compile(r"&(?:quot|#34|#x22|lt|gt|nbsp);|<br ?/?>")
_TAG = re.compile(r"</?(?:span|div|p|pre|code|b|strong|em|li|td|tr)\b[^>]*>")
# Where a web page has run a traceback together into one paragraph.
_RUN_ON = re.compile(r'<br ?/?>|(?<=\S) +(?=File "[^"]+", line \d|RuntimeError: )')


def printed_lines(saved: Iterable[str]) -> Iterator[str]:
    for line in saved:
        is_json = '"' in line and _JSON_START.match(line) and not _CSV_FRAME.search(line)
        for each in _of_json(line) if is_json and not _is_a_row(line) else [line.rstrip("\r\n")]:
            yield from _of_a_web_page(each)


def _is_a_row(line: str) -> bool:
    """Of a table whose every field is quoted."""
    return re.match(r'"[^"\\]*"[,;\t]"', line) is not None


def _of_json(line: str) -> Iterator[str]:
    """A line need not be a whole value, so its strings are taken one by one."""
    for found in _JSON_STRING.finditer(line):
        key, string = found["key"], found["string"]
        if string and (key is None or _TEXT_FIELD.search(key) or "\\n" in string):
            try:
                yield from json.loads(string).splitlines()
            except ValueError:
                yield string


def _of_a_web_page(line: str) -> list[str]:
    if ("&" in line or "<" in line) and _HTML.search(line):
        line = html.unescape(_TAG.sub("", line))
    if not line.isascii():
        line = line.translate(_TYPOGRAPHY)
    parts = line.count('File "') + line.count("RuntimeError: ") + line.count("most recent call")
    is_run_on = (parts > 1 or "<br" in line) and not _CSV_FRAME.search(line)
    return _RUN_ON.split(line) if is_run_on else [line]


def of_a_table(lines: Sequence[str]) -> list[str] | None:
    """The column with the traceback, if the lines are rows of CSV."""
    if not any(map(_CSV_FRAME.search, lines)):
        return None
    delimiter = max(",;\t", key=lambda each: sum(f'{each}"' in line for line in lines))
    try:
        rows = list(csv.reader((f"{line}\n" for line in lines), delimiter=delimiter))
    except csv.Error:
        return None
    columns = (n for row in rows for n, field in enumerate(row) if 'File "' in field)
    if (column := next(columns, None)) is None:
        return None
    found = [line for row in rows if row[column:] for line in row[column].splitlines()]
    return None if any(map(_CSV_FRAME.search, found)) else found
