"""The worker's loop: one JSON job a line in, one verdict a line out."""

import json
import os
import sys
import warnings

from autofix.portable.codec import decode, encode
from autofix.verify.protocol import Job, unverified


def serve() -> None:
    # The user's code gets no part in the conversation.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    sys.argv = ["main.py"]
    warnings.simplefilter("ignore")
    try:
        from autofix.verify.worker import guard
        from autofix.verify.worker.judge import judge
    except ImportError as error:
        print(json.dumps({"missing": (error.name or "torch").partition(".")[0]}), file=replies)
        return
    guard.install(os.getcwd())
    print(json.dumps({"missing": None}), file=replies)
    for line in requests:
        try:
            verdict = judge(decode(Job, json.loads(line)))
        except Exception as error:
            verdict = unverified(f"internal error: {type(error).__name__}: {error}")
        print(json.dumps(encode(verdict)), file=replies)
