"""Requests to GitHub's REST API: one host, paging, and a bounded number of retries."""

import ipaddress
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

import httpx

from autofix.review.errors import ReviewError
from autofix.version import VERSION

MAX_ATTEMPTS = 4
MAX_WAIT_SECONDS = 600
"""Over the whole run."""
MAX_REDIRECTS = 5
MAX_PAGES = 200
TIMEOUT_SECONDS = 30
_JSON = "application/vnd.github+json"


class Refusal(ReviewError):
    """An answer that asking again would not change."""

    def __init__(self, action: str, response: httpx.Response) -> None:
        self.status = response.status_code
        super().__init__(f"cannot {action}: {_described(response)}")


class GitHubClient:
    """Each method's `action` completes "cannot ..." in an error."""

    def __init__(self, url: str, token: str, tell: Callable[[str], None]) -> None:
        if not re.fullmatch(r"[!-~]+", token):
            raise ReviewError("GITHUB_TOKEN holds a character that no token has")
        self._base = _api_url(url)
        self._tell = tell
        self._waited = 0.0
        headers = {
            "Authorization": f"Bearer {token}",
            "User-Agent": f"autofix/{VERSION}",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        # A proxy could read the token of a request that is not encrypted.
        encrypted = self._base.scheme == "https"
        try:
            self._http = httpx.Client(headers=headers, timeout=TIMEOUT_SECONDS, trust_env=encrypted)
        except (OSError, ValueError, ImportError, httpx.InvalidURL) as error:
            raise ReviewError(f"cannot use the proxy or certificate settings: {error}") from None

    def close(self) -> None:
        self._http.close()

    def get(self, action: str, path: str) -> Any:
        return _json(action, self._request(action, self._base.join(path)))

    def raw(self, action: str, path: str) -> bytes:
        return self._request(
            action, self._base.join(path), "application/vnd.github.raw+json"
        ).content

    def pages(self, action: str, path: str) -> Iterator[Any]:
        url = self._base.join(f"{path}?per_page=100")
        for _ in range(MAX_PAGES):
            response = self._request(action, url)
            yield from _json(action, response)
            if "next" not in response.links:
                return
            try:
                url = response.url.join(response.links["next"]["url"])
            except httpx.InvalidURL:
                raise ReviewError(f"cannot {action}: the next page has no valid URL") from None
        raise ReviewError(f"cannot {action}: there are more than {MAX_PAGES} pages")

    def post(self, action: str, path: str, body: object, arrived: Callable[[], bool]) -> None:
        """Where a reply is lost the request may have had its effect, which `arrived` tells."""
        for attempt in range(MAX_ATTEMPTS):
            outcome = self._attempt(action, self._base.join(path), _JSON, body)
            if isinstance(outcome, httpx.Response) and outcome.is_success:
                return
            in_doubt = not isinstance(outcome, httpx.Response) or outcome.is_server_error
            if in_doubt or attempt + 1 < MAX_ATTEMPTS:
                self._wait(action, outcome, attempt)
            if in_doubt and arrived():
                return
        raise _gave_up(action, outcome)

    def pause(self) -> None:
        """GitHub asks for a second between writes."""
        time.sleep(1)

    def _request(self, action: str, url: httpx.URL, accept: str = _JSON) -> httpx.Response:
        for attempt in range(MAX_ATTEMPTS):
            outcome = self._attempt(action, url, accept)
            if isinstance(outcome, httpx.Response) and outcome.is_success:
                return outcome
            if attempt + 1 < MAX_ATTEMPTS:
                self._wait(action, outcome, attempt)
        raise _gave_up(action, outcome)

    def _attempt(
        self, action: str, url: httpx.URL, accept: str, body: object = None
    ) -> httpx.Response | httpx.RequestError:
        """A success, or a failure that may pass."""
        method = "GET" if body is None else "POST"
        for _ in range(MAX_REDIRECTS):
            if _origin(url) != _origin(self._base):
                raise ReviewError(f"cannot {action}: the API points to another host, {url.host}")
            try:
                response = self._http.request(method, url, json=body, headers={"Accept": accept})
            except httpx.RequestError as error:
                return error
            if response.has_redirect_location:
                url = url.join(response.headers["location"])
            elif response.is_success or response.is_server_error or _is_rate_limit(response):
                return response
            else:
                raise Refusal(action, response)
        raise ReviewError(f"cannot {action}: too many redirects")

    def _wait(self, action: str, failure: httpx.Response | Exception, attempt: int) -> None:
        seconds = _delay(failure, attempt)
        self._waited += seconds
        if self._waited > MAX_WAIT_SECONDS:
            raise ReviewError(
                f"cannot {action}: {_described(failure)}; {seconds:.0f} seconds is too long to wait"
            )
        if seconds >= 10:
            self._tell(f"{_described(failure)}; waiting {seconds:.0f} seconds")
        time.sleep(seconds)


def _api_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.rstrip("/") + "/")
    except httpx.InvalidURL:
        raise ReviewError("GITHUB_API_URL is not a URL") from None
    if not url.host or (url.scheme != "https" and (url.scheme != "http" or not _is_local(url))):
        raise ReviewError("GITHUB_API_URL must start with https://, unless it is on this machine")
    return url


def _is_local(url: httpx.URL) -> bool:
    try:
        return url.host == "localhost" or ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        return False


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _is_rate_limit(response: httpx.Response) -> bool:
    return response.status_code == 429 or (
        response.status_code == 403
        and (
            "retry-after" in response.headers
            or response.headers.get("x-ratelimit-remaining") == "0"
            or "rate limit" in response.text.lower()
        )
    )


def _delay(failure: httpx.Response | Exception, attempt: int) -> float:
    growth = float(2**attempt)
    if not isinstance(failure, httpx.Response):
        return growth
    after, reset = (failure.headers.get(name, "") for name in ("retry-after", "x-ratelimit-reset"))
    if after.isdecimal():
        return max(float(after), 1)
    if not _is_rate_limit(failure):
        return growth
    if failure.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(float(reset) - time.time(), 0) + 1
    return 60 * growth


def _described(failure: httpx.Response | Exception) -> str:
    if not isinstance(failure, httpx.Response):
        return f"no reply from the API ({str(failure) or type(failure).__name__})"
    try:
        answer = failure.json()
        details = [e if isinstance(e, str) else e["message"] for e in answer.get("errors", ())]
        message = "; ".join([answer["message"], *details])
    except (ValueError, AttributeError, LookupError, TypeError):
        message = failure.reason_phrase
    return f"GitHub answered {failure.status_code} ({' '.join(message.split())})"


def _gave_up(action: str, failure: httpx.Response | Exception) -> ReviewError:
    return ReviewError(f"cannot {action} in {MAX_ATTEMPTS} attempts: {_described(failure)}")


def _json(action: str, response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise ReviewError(f"cannot {action}: the reply is not JSON") from None
