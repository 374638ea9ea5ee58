"""What GitHub Actions tells a job, and what a job may safely write back."""

import contextlib
import json
import os
import re

from autofix.review.errors import ReviewError
from autofix.review.markdown import ZERO_WIDTH

# The runner takes `::` at the start of a line for a command, and `##[` anywhere.
_COMMAND = re.compile(r"^[^\S\n]*:(?=:)|##(?=\[)", re.MULTILINE)


def inert(text: str) -> str:
    """For the log: looks the same, and holds no workflow command."""
    return _COMMAND.sub(rf"\g<0>{ZERO_WIDTH}", text)


def event_with_secrets_for_forks() -> str | None:
    """The event, if a fork's pull request can start it with the repository's secrets."""
    event = os.environ.get("GITHUB_EVENT_NAME")
    return event if event in ("pull_request_target", "workflow_run", "issue_comment") else None


def repository(given: str | None) -> str:
    name = given or os.environ.get("GITHUB_REPOSITORY")
    if not name:
        raise ReviewError("name the repository with --repo OWNER/NAME")
    if not re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", name, re.ASCII):
        raise ReviewError(f"the repository must be given as OWNER/NAME, not as {name}")
    return name


def pull_request_number(given: int | None) -> int:
    if given is not None:
        return given
    path = os.environ.get("GITHUB_EVENT_PATH")
    if not path:
        raise ReviewError("name the pull request with --pr N")
    try:
        with open(path, "rb") as file:
            event = json.load(file)
        return int(event.get("pull_request", event)["number"])
    except OSError as error:
        raise ReviewError(f"cannot read the event in {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ReviewError("the workflow's event names no pull request; give --pr N") from None


def add_to_summary(markdown: str) -> None:
    """The job's page, if there is one. The annotations stand without it."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with contextlib.suppress(OSError), open(path, "a", encoding="utf-8") as file:
            file.write(markdown + "\n")
