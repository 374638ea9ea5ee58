"""Time from an edit to fresh diagnostics in `autofix lsp`, and its memory over many edits.

    pip install --no-deps --target build/timm timm==1.0.32
    python benchmarks/editor.py build/timm/timm

Every model file of 900 to 1,100 lines is measured. Each edit gives a text that the server has not
seen, and puts a bug into a `forward` or takes it out; the diagnostics must follow. The typing
pauses now and then, so that edits arrive while the server follows callers in the background.
Each edit is also given as a multiple of the best time in which `ast.parse` read that file.
"""

import argparse
import ast
import asyncio
import os
import shutil
import statistics
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import NamedTuple

import psutil
from lsprotocol import types
from pygls.lsp.client import LanguageClient

from autofix.lsp.diagnostics import PAUSE_SECONDS

LINES = range(900, 1101)
EDITS_PER_FILE = 40
EDITS_FOR_MEMORY = 1000
EDITS_PER_PAUSE = 5


class Edit(NamedTuple):
    """In milliseconds."""

    wall: float
    cpu: float
    """Of the server and the analyst that answers edits. A busy machine changes it less."""
    parse: float


class Session:
    def __init__(self) -> None:
        self.client = LanguageClient("benchmark", "1")
        self.published: asyncio.Queue[types.PublishDiagnosticsParams] = asyncio.Queue()
        self.version = 0

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def publish(params: types.PublishDiagnosticsParams) -> None:
            self.published.put_nowait(params)

    async def start(self, root: Path) -> None:
        await self.client.start_io(sys.executable, "-P", "-m", "autofix", "lsp")
        await self.client.initialize_async(
            types.InitializeParams(types.ClientCapabilities(), root_uri=root.as_uri())
        )
        self.client.initialized(types.InitializedParams())

    async def stop(self) -> None:
        await self.client.shutdown_async(None)
        self.client.exit(None)
        await self.client.stop()

    async def measure(self, path: Path, edits: int) -> tuple[float, list[Edit], list[float]]:
        """Milliseconds to open and for each edit, and megabytes after every hundredth edit."""
        uri, text = path.as_uri(), path.read_text(encoding="utf-8")
        lines, (row, indent, name) = text.split("\n"), _place_to_type(text)
        self.version += 1
        item = types.TextDocumentItem(uri, "python", self.version, text)
        started = time.perf_counter()
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        await self._diagnostics()
        opening, times, memory = _milliseconds_since(started), [], []
        parsing: list[float] = []
        (server,) = psutil.Process().children()
        answering = [server, min(server.children(), key=lambda each: (each.nice(), each.pid))]
        for number in range(1, edits + 1):
            broken = number % 2 == 1
            write = f"{name} += {number}" if broken else f"{name} = {name} + {number}"
            typed = f"{indent}{name} = torch.sigmoid({name}); {write}"
            self.version += 1
            change = types.DidChangeTextDocumentParams(
                types.VersionedTextDocumentIdentifier(self.version, uri),
                [types.TextDocumentContentChangeWholeDocument(_with_line(lines, row, typed))],
            )
            used, started = _cpu_milliseconds(answering), time.perf_counter()
            self.client.text_document_did_change(change)
            found = await self._diagnostics()
            times.append((_milliseconds_since(started), _cpu_milliseconds(answering) - used))
            if any(each.range.start.line == row for each in found) != broken:
                raise SystemExit(f"{path.name}: wrong diagnostics after edit {number}")
            if number % EDITS_PER_PAUSE == 0:
                parsing += timeit.repeat(lambda: ast.parse(text), number=1, repeat=3)
                await asyncio.sleep(PAUSE_SECONDS * 1.1)
            if number % 100 == 0:
                memory.append(_megabytes())
        self.client.text_document_did_close(
            types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri))
        )
        return opening, [Edit(*each, min(parsing) * 1000) for each in times], memory

    async def _diagnostics(self) -> list[types.Diagnostic]:
        while (params := await self.published.get()).version != self.version:
            pass
        return list(params.diagnostics)


def _place_to_type(text: str) -> tuple[int, str, str]:
    """Before the `return x` of the first `forward` that ends so: its row, indent and variable."""
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.FunctionDef(name="forward", body=[*_, ast.Return(ast.Name(name)) as last]):
                return last.lineno - 1, " " * last.col_offset, name
    raise SystemExit("the file has no `forward` that returns a variable")


def _with_line(lines: list[str], row: int, line: str) -> str:
    return "\n".join([*lines[:row], line, *lines[row:]])


def _milliseconds_since(started: float) -> float:
    return (time.perf_counter() - started) * 1000


def _cpu_milliseconds(processes: list[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes) * 1000


def _megabytes() -> float:
    """Resident, of the server and its children."""
    return sum(each.memory_info().rss for each in psutil.Process().children(recursive=True)) / 1e6


def _length(path: Path) -> int:
    return path.read_bytes().count(b"\n")


def _row(name: str, lines: object, opening: str, edits: list[Edit]) -> str:
    figures = [
        f"{statistics.median(each.wall for each in edits):.0f}",
        f"{_percentile_95([each.wall for each in edits]):.0f}",
        f"{statistics.median(each.parse for each in edits):.1f}",
        f"{_percentile_95([each.wall / each.parse for each in edits]):.1f}",
        f"{_percentile_95([each.cpu / each.parse for each in edits]):.1f}",
    ]
    return "| " + " | ".join([name, str(lines), opening, *figures]) + " |"


def _percentile_95(values: list[float]) -> float:
    return statistics.quantiles(values, n=20)[-1]


async def run(package: Path) -> None:
    files = sorted(each for each in package.glob("models/*.py") if _length(each) in LINES)
    if not files:
        raise SystemExit("expected the folder of the timm package, with `models` in it")
    session, everything = Session(), []
    await session.start(package.parent)
    print(f"{os.cpu_count()} cores, Python {sys.version.split()[0]}\n")
    print("| ms | lines | open | median | 95th | `ast.parse` | 95th in parses | same for CPU |")
    print("|---" * 8 + "|")
    for path in files:
        opening, times, _ = await session.measure(path, EDITS_PER_FILE)
        everything += times
        print(_row(path.name, _length(path), f"{opening:.0f}", times), flush=True)
    print(_row("all", "", "", everything))
    await session.stop()

    session, nearest = Session(), min(files, key=lambda each: abs(_length(each) - 1000))
    await session.start(package.parent)
    _, times, memory = await session.measure(nearest, EDITS_FOR_MEMORY)
    await session.stop()
    print(_row(f"{nearest.name}, {EDITS_FOR_MEMORY} edits", _length(nearest), "", times))
    print("\nMB after each hundred of those:", *(f"{each:.1f}" for each in memory))


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure `autofix lsp` while a file is edited.")
    parser.add_argument("timm", type=Path, help="the folder of the timm package")
    source = parser.parse_args().timm
    if not source.is_dir():
        parser.error(f"{source} is not a folder")
    # A copy is a project of its own, whatever lies around the original.
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(run(shutil.copytree(source, Path(scratch, "timm"))))


if __name__ == "__main__":
    main()
