"""What a traceback says about an error of autograd, and the wordings that torch has had for it."""

import re
from dataclasses import dataclass

from autofix.hazard import Kind, Release


class TracebackError(ValueError):
    """The text holds no error that autofix explains."""


@dataclass(frozen=True, slots=True)
class PrintedFrame:
    path: str
    """As printed, with forward slashes. Empty for a notebook's cell."""
    line: int
    code: str = ""
    """The line of the log that quotes the source, with whatever the log put before it."""


@dataclass(frozen=True, slots=True)
class Failure:
    kind: Kind
    node: str | None = None
    """The graph node that the error names. Empty if the tensor has none, None if it is not said."""
    tensor_type: str = ""
    shape: tuple[int, ...] | None = None
    version: int | None = None
    expected_version: int | None = None
    at_write: bool = False
    """The write itself raised, so the frames end there."""
    frames: tuple[PrintedFrame, ...] = ()
    """Outermost first."""
    save_frames: tuple[PrintedFrame, ...] = ()
    """The forward call that saved the tensor, as `detect_anomaly` prints it."""
    oldest_release: Release = (1, 9)
    """The first measured release of torch that can have printed it."""
    lost_frames: bool = False
    """The log has frames, in a form that could not be read."""

    @property
    def is_discrete(self) -> bool:
        """The tensor holds indices or a mask."""
        return any(kind in self.tensor_type for kind in ("Long", "Int", "Bool", "Byte"))

    @property
    def names_writer(self) -> bool:
        """A saved input is named after its last write. Up to 1.9 it is named after its maker."""
        return self.oldest_release > (1, 9)


# Terminals and PowerShell break lines anywhere, so these match text without its white space.
_SAVED = re.compile(
    r"hasbeenmodifiedbyaninplaceoperation"
    r"(?::\[(?P<type>[\w.]+)(?:\{[^}]*\})?\[(?P<shape>[\d,]*)\]\]"
    r"(?:,whichisoutput\d+of(?P<node>[^,]{1,200}),)?"
    r"(?:isatversion(?P<version>\d+);expectedversion(?P<expected>\d+))?)?"
)
_VIEW = re.compile(
    r"Output\d+of(?P<node>[\w:]{1,200}?)isaviewand"
    r"(?:isbeing|(?P<base>itsbaseoranotherviewofitsbasehasbeen))modifiedinplace"
)
_STALE_VIEW = re.compile(r"createdin(?:no_grad|inference)modeanditsbaseoranotherviewofitsbase")
_RAISED_AT_THE_WRITE: dict[Kind, str] = {
    "leaf": r"leafVariablethatrequiresgrad(?:isbeing|hasbeen)usedinanin-placeoperation",
    "no-grad-view": r"createdin(?:no_grad|inference)modeandisbeingmodifiedinplace",
    "expanded": r"morethanoneelementofthewritten-totensor",
    "overlap": r"someelementsoftheinputtensorandthewritten-totensor",
    "inference-write": r"InplaceupdatetoinferencetensoroutsideInferenceMode",
    "inference-save": r"Inferencetensorscannotbesavedforbackward",
}
_RAISED_BY_BACKWARD: dict[Kind, str] = {
    "leaf": r"leafvariablehasbeenmovedintothegraphinterior",
    "freed": r"Tryingtobackwardthroughthegraphasecondtime",
    "no-graph": r"doesnotrequiregradanddoesnothaveagrad_fn",
}


def failure_in(message: str) -> Failure | None:
    """From the message alone, without frames."""
    text = "".join(message.split())
    if saved := _SAVED.search(text):
        shape, version, expected = saved["shape"], saved["version"], saved["expected"]
        return Failure(
            "saved",
            node=saved["node"] or ("" if version else None),
            tensor_type=saved["type"] or "",
            shape=None if shape is None else tuple(map(int, filter(None, shape.split(",")))),
            version=int(version) if version else None,
            expected_version=int(expected) if expected else None,
        )
    if view := _VIEW.search(text):
        kind: Kind = "stale-view" if view["base"] else "multi-view"
        return Failure(kind, view["node"], at_write=not view["base"])
    if _STALE_VIEW.search(text):
        return Failure("stale-view")
    for wordings, at_write in ((_RAISED_AT_THE_WRITE, True), (_RAISED_BY_BACKWARD, False)):
        for kind, wording in wordings.items():
            if re.search(wording, text):
                return Failure(kind, at_write=at_write)
    return None


def another_error(last_error: str) -> TracebackError:
    ending = f"; its last error is {last_error[:120]}" if last_error else ""
    return TracebackError(
        f"the traceback holds no error about an in-place write or a backward pass{ending}"
    )
