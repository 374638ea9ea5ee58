"""A loopback server that answers as GitHub does for one pull request of a real git repository."""

import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "ghs_standInSecret0123456789"
REPO = "OWNER/models"
PULL = f"/repos/{REPO}/pulls/7"
MAX_BODY = 65_536
_STATUSES = {"A": "added", "D": "removed", "M": "modified", "R": "renamed", "T": "changed"}


def git(*args, cwd=None):
    options = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    done = subprocess.run(["git", *options, *args], cwd=cwd, capture_output=True, check=True)
    return done.stdout.decode(errors="replace")


class StandIn(ThreadingHTTPServer):
    """The pull request merges the branch `feature` into `main`."""

    def __init__(self, origin):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = origin
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.posts, self.reviews, self.comments = [], [], [], []
        self.faults = []
        self.page_size, self.max_files = 100, 3000
        self.without_patch = set()
        self.fork = self.read_only = False

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *details):
        self.shutdown()
        self.server_close()

    def fail(self, method, ending, status, message="", headers=None, times=1, stored=False):
        """No `status` drops the connection. With `stored`, the request has its effect first."""
        answer = status, {"message": message}, headers or {}
        self.faults += [(method, ending, answer, stored)] * times

    def git(self, *args):
        return git("--literal-pathspecs", *args, cwd=self.origin)

    def files(self):
        fields = iter(self.git("diff", "-M", "--name-status", "-z", "main...feature").split("\0"))
        for status in filter(None, fields):
            previous = next(fields)
            path = next(fields) if status[0] == "R" else previous
            text = self.git("diff", "-M", "main...feature", "--", previous, path)
            patch = "".join(text.partition("\n@@")[1:]).strip("\n")
            changes = len(re.findall(r"(?m)^[-+]", patch))
            file = {"filename": path, "status": _STATUSES[status[0]], "changes": changes}
            if previous != path:
                file["previous_filename"] = previous
            yield file | ({"patch": patch} if patch and path not in self.without_patch else {})

    def answer(self, method, target, headers, body):
        url = urlsplit(target)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        if headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, {"message": "Bad credentials"}, {}
        if (method, url.path) == ("POST", f"{PULL}/reviews"):
            return self._review(json.loads(body))
        if url.path == PULL:
            head, base = self.git("rev-parse", "feature", "main").split()
            source = "FORK/models" if self.fork else REPO
            names = self.git("diff", "-M", "--name-only", "-z", "main...feature")
            details = {
                "head": {"sha": head, "repo": {"full_name": source}},
                "base": {"sha": base, "repo": {"full_name": REPO}},
                "user": {"login": "author"},
                "changed_files": names.count("\0"),
            }
            return 200, details, {}
        if url.path == f"{PULL}/files":
            return self._page(list(self.files())[: self.max_files], url.path, query)
        if url.path in (f"{PULL}/reviews", f"{PULL}/comments"):
            return self._page(getattr(self, url.path.rpartition("/")[2]), url.path, query)
        if found := re.fullmatch(rf"/repos/{REPO}/compare/(\w+)\.\.\.(\w+)", url.path):
            base = self.git("merge-base", *found.groups()).strip()
            return 200, {"merge_base_commit": {"sha": base}}, {}
        found = re.fullmatch(f"/repos/{REPO}/contents/(.+)", url.path)
        if found and "raw" in headers["Accept"]:
            return 200, self.git("show", f"{query['ref']}:{unquote(found[1])}").encode(), {}
        return 404, {"message": "Not Found"}, {}

    def _page(self, items, path, query):
        # The cursor is opaque, so that only following the link reaches the next page.
        size = min(int(query.get("per_page", 30)), self.page_size)
        start = int(query.get("cursor", 0))
        link = f'<{self.url}{path}?per_page={size}&cursor={start + size}>; rel="next"'
        return 200, items[start : start + size], {"Link": link} if items[start + size :] else {}

    def _review(self, review):
        self.posts.append(review)
        if self.read_only:
            return 403, {"message": "Resource not accessible by integration"}, {}
        if problems := list(self._problems(review)):
            return 422, {"message": "Unprocessable Entity", "errors": problems}, {}
        self.reviews.append(review)
        self.comments += review["comments"]
        return 200, {"id": len(self.reviews)}, {}

    def _problems(self, review):
        if review.get("event") != "COMMENT" or not review.get("body"):
            yield "A review needs an event and a body"
        if review.get("commit_id") != self.git("rev-parse", "feature").strip():
            yield "The commit is not the pull request's head"
        if any(len(each["body"]) > MAX_BODY for each in [review, *review["comments"]]):
            yield "Body is too long"
        patches = {file["filename"]: file.get("patch", "") for file in self.files()}
        for comment in review["comments"]:
            last = comment["line"]
            first = comment.get("start_line", last)
            if "start_line" in comment and (first >= last or comment["start_side"] != "RIGHT"):
                yield "The start line must precede the end line"
            hunks = re.findall(r"(?m)^@@ \S+ \+(\d+),?(\d*)", patches.get(comment["path"], ""))
            inside = (int(at) <= first and last < int(at) + int(size or 1) for at, size in hunks)
            if comment["side"] != "RIGHT" or not any(inside):
                yield "Line could not be resolved"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append((self.command, self.path))
        fault = next((f for f in server.faults if f[0] == self.command and path.endswith(f[1])), ())
        if not fault or fault[3]:
            status, answer, headers = server.answer(self.command, self.path, self.headers, body)
        if fault:
            server.faults.remove(fault)
            status, answer, headers = fault[2]
        if status is None:
            return
        data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *details):
        """The requests are kept in the server."""
