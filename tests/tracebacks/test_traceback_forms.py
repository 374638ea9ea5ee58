"""A layer is hidden behind a name, beside three other bugs. Each form of log picks its write."""

import csv
import html
import io
import json
import re
import shutil
import textwrap
from pathlib import Path

import pytest
import torch
from support import FIXTURES, line_of, run_program, run_with_snapshots
from typer.testing import CliRunner

import autofix
from autofix.cli.main import app
from autofix.tracebacks.log import read_text

LOGS = {path.stem: path.read_text() for path in (FIXTURES / "tracebacks/logs").iterdir()}
PLAIN = LOGS["torch-1.13"]
NOISE = "".join(f"epoch {n}: loss 0.{n}\r" for n in range(20_000)) + "\n"
EARLIER = 'Traceback (most recent call last):\n  File "pretrain.py", line 6, in <module>\n'


def prefixed(prefix, text):
    return textwrap.indent(text, prefix, lambda line: True)


def interleaved(*texts):
    return "".join(map("".join, zip(*(each.splitlines(True) for each in texts), strict=True)))


def on_windows(text):
    text = re.sub(r'"(/|train)[^"]*"', lambda path: path[0].replace("/", "\\"), text)
    return text.replace('"\\', '"C:\\Users\\Kim Lee\\').replace("\n", "\r\n")


def broken_at(width, text):
    lines = text.splitlines()
    return "\n".join(line[n : n + width] for line in lines for n in range(0, len(line), width))


def wrapped_at(width, text):
    *frames, message = text.splitlines()
    return "\n".join([*frames, *textwrap.wrap(message, width)])


def as_csv(messages, **dialect):
    table = io.StringIO()
    csv.writer(table, **dialect).writerows([1700000000, each, "stderr"] for each in messages)
    return table.getvalue()


KAGGLE = [{"stream_name": "stderr", "time": 1.5, "data": each} for each in PLAIN.splitlines(True)]
DOCKER = [{"log": each, "stream": "stderr"} for each in wrapped_at(70, PLAIN).splitlines(True)]
FORMS = LOGS | {
    "kaggle": "[" + "\n,".join(map(json.dumps, KAGGLE)) + "\n]",
    "json on one line": json.dumps(KAGGLE),
    "indented json": json.dumps(KAGGLE, indent=2),
    "docker": "\n".join(map(json.dumps, DOCKER)),
    "json under a prefix": "pod-7 " + json.dumps({"severity": "ERROR", "textPayload": PLAIN}),
    "csv": as_csv(PLAIN.splitlines()),
    "csv, all quoted": as_csv(PLAIN.splitlines(), quoting=csv.QUOTE_ALL, delimiter=";"),
    "csv, one record": as_csv(["starting", PLAIN]),
    "kubernetes": prefixed("2026-03-01T10:00:00.1Z stderr F ", wrapped_at(80, PLAIN)),
    "wrapped by a logger": prefixed("E0301 10:00:01 run.py:77] ", wrapped_at(50, PLAIN)),
    "curly quotes": re.sub(r'"(.*?)"', "\u201c\\1\u201d", PLAIN).replace("<module>", ""),
    "one paragraph": " ".join(PLAIN.split()),
    "html": "<pre>" + html.escape(PLAIN).replace("\n", "<br>") + "</pre>",
    "windows": on_windows(LOGS["torch-2.13"]),
    "narrow console": broken_at(40, PLAIN),
    "srun": interleaved(prefixed("0: ", PLAIN), prefixed("1: ", PLAIN)),
    "timestamps": prefixed("2024-03-01T10:00:00.123Z ", LOGS["anomaly-2.13"]),
    "logger": prefixed("[train][ERROR] - ", PLAIN),
    "web page": PLAIN.replace(" ", "\xa0"),
    "quoted": prefixed("> ", PLAIN),
    "long log": f"{NOISE}{EARLIER}KeyError: 'lr'\n{NOISE}{PLAIN}{NOISE}",
    "json log": json.dumps({"level": "error", "exception": PLAIN}),
    "notebook": json.dumps({"traceback": LOGS["ipython-9"].split("\n\n")}, indent=1),
    "edited since": PLAIN.replace("line 10,", "line 7,"),
    "renamed": PLAIN.replace("train.py", "/var/spool/slurm/script"),
}


@pytest.fixture(autouse=True)
def hidden_layer(project, monkeypatch):
    shutil.copytree(FIXTURES / "tracebacks/project", project, dirs_exist_ok=True)
    monkeypatch.setenv("ACTIVATION", "ReLU")


def cli(*args, stdin=None):
    return CliRunner().invoke(app, args, input=stdin, catch_exceptions=False)


def explaining(report):
    return [line_of(each) for each in report.findings if each.explains]


def test_reading_alone_finds_only_the_other_bugs():
    assert [line_of(each) for each in autofix.check().findings] == [
        "gate *= 2",
        "features += 1",
        "out += x",
    ]


@pytest.mark.parametrize("form", FORMS)
def test_the_traceback_picks_the_write(form):
    report = autofix.check(traceback=FORMS[form], cache=False)
    assert explaining(report) == ["hidden += 1"]
    assert report.findings[0].explains and len(report.findings) == 4
    failure = read_text(FORMS[form])
    assert failure.shape == (3, 6) and (failure.version, failure.expected_version) == (1, 0)
    assert bool(failure.save_frames) == ("Error detected" in FORMS[form])


def test_the_message_alone_leaves_a_choice():
    report = autofix.check(traceback=PLAIN.splitlines()[-1])
    assert sorted(explaining(report)) == ["features += 1", "out += x"]
    assert "2 writes fit the error equally well" in report.notes[-1]


@pytest.mark.usefixtures("shared_worker")
def test_apply_repairs_that_write_alone():
    others = {name: Path(name).read_text() for name in ("pretrain.py", "unused.py")}
    meant = run_with_snapshots("train.py")["net"].first.weight.grad
    with pytest.raises(RuntimeError) as caught:
        run_program("train.py")
    report = autofix.apply(traceback=caught.value)
    assert [each.applied for each in report.findings] == [True, False, False, False]
    assert torch.equal(run_program("train.py")["net"].first.weight.grad, meant)
    assert "gate *= 2" in Path("model.py").read_text()
    assert others == {name: Path(name).read_text() for name in others}


@pytest.mark.parametrize(
    ("arguments", "encoding"),
    [
        (["--traceback", "job.out"], "utf-8-sig"),
        (["job.out"], "utf-16"),
        (["job.out", "."], "cp1252"),
        (["--traceback", "-"], "utf-16"),
        (["-"], "utf-8"),
    ],
)
def test_every_way_to_give_the_log(arguments, encoding):
    data = f"d\xe9but\n{PLAIN}".encode(encoding)
    Path("job.out").write_bytes(data)
    result = cli("check", "--output-format", "concise", *arguments, stdin=data)
    first, *_, summary = result.stdout.splitlines()
    assert first.startswith("model.py:14:9: error AF102") and "[explains the traceback]" in first
    assert summary.startswith("This explains the traceback.")
    assert result.exit_code == 1


def test_it_says_when_nothing_explains_the_error():
    Path("model.py").write_text("from elsewhere import Net\n")
    before = {path: path.read_text() for path in Path().glob("*.py")}
    result = cli("apply", "--traceback", "-", stdin=PLAIN)
    assert result.stdout.startswith("Nothing in") and "lists 2 other findings" in result.stdout
    assert result.exit_code == 1
    assert before == {path: path.read_text() for path in before}


def test_frames_that_cannot_be_read_forbid_an_edit():
    Path("pretrain.py").unlink()
    before = {path: path.read_text() for path in Path().glob("*.py")}
    log = PLAIN.replace('File "', "Datei «").replace('", line', "», line")
    report = autofix.apply(traceback=log, verify=False, unsafe_fixes=True)
    assert not report.explained and "frames could not be read" in report.notes[-1]
    assert any(each.suspect for each in report.findings)
    assert before == {path: path.read_text() for path in before}


@pytest.mark.parametrize(
    ("log", "said"),
    [
        (EARLIER + "KeyError: 'lr'\n", "its last error is KeyError: 'lr'"),
        ("all is well!\n", "holds no error about an in-place write"),
    ],
)
def test_another_error_is_refused(log, said):
    Path("error.txt").write_text(log)
    result = cli("check", "error.txt")
    assert result.exit_code == 2 and said in result.stderr


def test_a_silenced_cause_is_named_and_a_known_one_is_shown():
    log = PLAIN.replace("train.py", "pretrain.py").replace("loss.b", "features.sum().b")
    assert cli("check", "--baseline", "known.json", "--update-baseline").exit_code == 0
    report = autofix.check(traceback=log, settings={"baseline": "known.json"})
    assert explaining(report) == ["features += 1"]
    report = autofix.check(traceback=log, settings={"ignore": ["AF102"]})
    assert not report.explained and "pretrain.py:5 would explain" in report.notes[0]
