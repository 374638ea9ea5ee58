"""The code blocks of the manual."""

import re

from support import REPOSITORY

PAGES = ["getting-started", "configuration", "verification"]


def page(name):
    return (REPOSITORY / "docs" / f"{name}.md").read_text(encoding="utf-8")


def blocks(text, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", text)


def commands(text):
    """Each command in order, with the output that the page shows for it, or None."""
    for language, block in re.findall(r"(?ms)^```(sh|console)\n(.*?)^```$", text):
        if language == "sh":
            yield from ((line, None) for line in block.splitlines())
        else:
            yield from re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block)
