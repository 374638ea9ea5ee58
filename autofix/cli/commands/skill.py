"""`autofix skill`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from autofix.cli import output
from autofix.report.concise import printable

# The format wants a folder that is named after the skill.
_WITHIN = Path("autofix", "SKILL.md")
_SOURCE = Path(__file__).parents[2] / "skills" / _WITHIN

Install = Annotated[
    Path | None,
    typer.Option(
        "--install", metavar="FOLDER", help="Save it in a folder of skills, such as .agents/skills."
    ),
]


def skill(install: Install = None) -> None:
    """Print the Agent Skills file that teaches a coding agent to use autofix."""
    text = _SOURCE.read_text(encoding="utf-8")
    if install is None:
        sys.stdout.write(text)
        return
    path = install.expanduser() / _WITHIN
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        elif path.read_text(encoding="utf-8", errors="replace") != text:
            output.fail(f"{path} has other text, which was kept; delete it to install this version")
    except OSError as error:
        output.fail(f"{path}: cannot write: {error.strerror}")
    print(printable(f"The skill is in {path}."))
