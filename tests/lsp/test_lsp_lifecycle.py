"""Messages out of turn, folders that come later, and a buffer that starts with a BOM."""

import json
import subprocess

from lsprotocol import types
from support import COMMAND, write

from autofix.lsp.analyst import Analyst
from autofix.lsp.documents import Documents
from autofix.lsp.positions import offset

ACTIONS = {
    "textDocument": {"uri": "file:///model.py"},
    "range": {"start": {"line": 0, "character": 0}, "end": {"line": 0, "character": 0}},
    "context": {"diagnostics": []},
}


def test_requests_before_initialize_and_after_shutdown_get_their_errors():
    with subprocess.Popen(
        [*COMMAND, "lsp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:

        def send(**message):
            body = json.dumps({"jsonrpc": "2.0", **message}).encode()
            server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
            server.stdin.flush()

        def ask(method, params=None):
            send(id=method, method=method, params=params)
            length = int(server.stdout.readline().split()[1])
            while server.stdout.readline().strip():
                pass
            return json.loads(server.stdout.read(length))

        send(method="textDocument/didClose", params={"textDocument": ACTIONS["textDocument"]})
        assert ask("textDocument/codeAction", ACTIONS)["error"]["code"] == -32002
        assert "capabilities" in ask("initialize", {"capabilities": {}})["result"]
        assert ask("textDocument/codeAction", ACTIONS)["result"] == []
        assert ask("shutdown")["result"] is None
        assert ask("textDocument/codeAction", ACTIONS)["error"]["code"] == -32600
        send(method="exit")
        assert server.wait() == 0


def opened(path, text):
    documents = Documents()
    documents.open_file(types.TextDocumentItem(path.as_uri(), "python", 1, text))
    return documents


def test_an_open_file_joins_a_folder_that_is_added_later(project):
    write("layers.py", "def act(x):\n    return x.relu()\n")
    text = "import torch\nfrom layers import act\ny = act(torch.ones(2, requires_grad=True))\n"
    path = write("runs/train.py", text + "y += 1\ny.sum().backward()\n", prelude="")
    documents = opened(path, path.read_text())
    assert not Analyst().diagnose(documents.snapshot(path.as_uri()).view()).problems
    documents.set_folders([str(project)])
    assert Analyst().diagnose(documents.snapshot(path.as_uri()).view()).problems


def test_a_bom_counts_as_the_client_counts_it(project):
    text = "\ufeffimport torch; y = torch.ones(2, requires_grad=True).exp(); "
    text += "y += 1; y.sum().backward()"
    path, analyst = project / "main.py", Analyst()
    view = opened(path, text).snapshot(path.as_uri()).view()
    (problem,) = analyst.diagnose(view).problems
    assert problem.place.start == (0, text.index("y += 1"))
    for place, new in sorted(analyst.fix_all(view, None), reverse=True):
        start, end = (offset(text, *at, "utf-16") for at in (place.start, place.end))
        text = text[:start] + new + text[end:]
    scope = {}
    exec(text.encode(), scope)
    assert text.startswith("\ufeffimport torch;") and scope["y"].min() > 3
