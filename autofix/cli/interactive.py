"""`apply --interactive`: show each fix with its verdict, and ask."""

import sys

from autofix.findings import Finding, Fix, Texts

_QUESTION = "Apply this fix? [y]es, [n]o, [a]ll the rest, [q]uit and keep the accepted ones: "
_CHOICE = "Apply which repair? {}, [n]one, [q]uit and keep the accepted ones: "
_FINAL_ANSWERS = {"a": True, "all": True, "q": False, "quit": False}


class Asker:
    def __init__(self, unsafe_fixes: bool = False) -> None:
        self._unsafe_fixes = unsafe_fixes
        self._for_the_rest: bool | None = None

    def __call__(self, finding: Finding, texts: Texts) -> Fix | None:
        answers = {"y": finding.fix, "yes": finding.fix, "n": None, "no": None, "none": None}
        question = _QUESTION
        if finding.fix and finding.fix.training:
            repairs = dict(enumerate([finding.fix, *finding.alternatives], 1))
            question = _CHOICE.format(", ".join(f"[{n}] {f.strategy}" for n, f in repairs.items()))
            answers |= {key: f for n, f in repairs.items() for key in (str(n), f.strategy)}
        elif finding.alternatives:
            question = _QUESTION.replace("[n]o, ", "[n]o, the [u]nsafe one, ")
            answers |= dict.fromkeys(("u", "unsafe"), finding.alternatives[0])
        # "All the rest" decides neither how a loop should train nor what may be assumed.
        if self._for_the_rest and finding.fix and not finding.fix.safe and not self._unsafe_fixes:
            return None
        if self._for_the_rest is None:
            _show(finding, texts)
        while self._for_the_rest is None:
            print(question, end="", file=sys.stderr, flush=True)
            answer = (sys.stdin.readline() or "quit").strip().lower()
            print(file=sys.stderr)
            if answer in answers:
                return answers[answer]
            self._for_the_rest = _FINAL_ANSWERS.get(answer)
        return finding.fix if self._for_the_rest else None


def _show(finding: Finding, texts: Texts) -> None:
    from rich.console import Console

    from autofix.report import full
    from autofix.source.file import SourceFile

    shown = full.one(finding, lambda place: SourceFile(place.path, texts[place.path, place.cell]))
    Console(stderr=True, soft_wrap=True).print(shown)
