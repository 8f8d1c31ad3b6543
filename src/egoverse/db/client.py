"""Requests to the web server of a shared EgoDB."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from typing import Any
from urllib.parse import urlsplit

import urllib3

from egoverse.db import forking
from egoverse.db.faults import PATIENCE_S, UnavailableError
from egoverse.db.store import BLOCK_BYTES
from egoverse.errors import DataError, UsageError

API_HEADER, API_VERSION = "X-Egoverse-Api", "1"
"""The server marks its answers, so a login portal's or a proxy's page is never taken for one."""
MAX_ANSWER_BYTES = 1 << 30
_RETRIES = urllib3.Retry(
    8,
    connect=5,
    read=2,
    allowed_methods=None,
    status_forcelist=(429, 502, 503, 504),
    backoff_factor=0.1,
    backoff_max=8,
    raise_on_status=False,
    respect_retry_after_header=False,  # it may ask for hours
)

Answer = urllib3.BaseHTTPResponse


class _MissingError(UsageError, FileNotFoundError):
    pass


class _BrokenOffError(UnavailableError):
    pass


@dataclass(frozen=True)
class Client:
    url: str
    token: str = field(repr=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(?i)https?://([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?", self.url):
            raise UsageError(
                "EGOVERSE_URL must be an address such as https://egodb.example.org, with no path"
            )
        if not (self.token.isascii() and self.token.isprintable() and self.token):
            raise UsageError(f"set EGOVERSE_TOKEN to a token that {self.url} issued")

    def call(self, path: str, body: object = None, patience_s: float = PATIENCE_S) -> Any:
        """GET or, with a body, POST. Each of them can be repeated safely."""
        data = None if body is None else json.dumps(body, default=_plain).encode()
        text = whole(lambda: self.send("POST" if data else "GET", path, data, None, patience_s))
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise UnavailableError(f"the answer of {self.url} is cut short, or not JSON") from None

    def send(
        self,
        method: str,
        target: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        patience_s: float = PATIENCE_S,
    ) -> Answer:
        """To a path of the server, or to a presigned address, which never gets the token.

        The answer's body is left for `blocks` or `whole` to read.
        """
        headers, ours = dict(headers or {}), target.startswith("/")
        if ours:
            target = self.url + target
            headers |= {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        scheme, host = urlsplit(target)[:2]
        try:
            answer = forking.pool(scheme, host).request(
                method,
                target,
                body=body,
                headers=headers,
                retries=_RETRIES,
                timeout=urllib3.Timeout(connect=5, read=patience_s),
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", None) or type(error).__name__
            raise UnavailableError(f"cannot reach {scheme}://{host}: {cause}") from None
        if ours and answer.headers.get(API_HEADER) != API_VERSION:
            answer.close()
            raise UnavailableError(_stranger(answer, self.url))
        if answer.status >= (400 if ours else 300) and answer.status != 416:
            raise _refusal(answer, f"{scheme}://{host}", ours)
        return answer


def blocks(answer: Answer) -> Iterator[bytes]:
    """An answer's body. A range that lies past the end has none."""
    try:
        yield from answer.stream(BLOCK_BYTES) if answer.status != 416 else ()
    except urllib3.exceptions.HTTPError as error:
        raise _BrokenOffError(f"the server's answer broke off: {error}") from None
    finally:
        if answer.connection:  # not read to its end, so it cannot be used again
            answer.close()


def whole(ask: Callable[[], Answer]) -> bytes:
    """The body of an answer, which is asked for again if it breaks off."""
    for _ in range(2):
        with suppress(_BrokenOffError):
            return _joined(ask())
    return _joined(ask())


def _joined(answer: Answer) -> bytes:
    parts, size = [], 0
    for block in blocks(answer):
        parts.append(block)
        if (size := size + len(block)) + (answer.length_remaining or 0) > MAX_ANSWER_BYTES:
            raise UnavailableError(f"the server's answer is over {MAX_ANSWER_BYTES >> 20:,} MiB")
    return b"".join(parts)


def _stranger(answer: Answer, server: str) -> str:
    if version := answer.headers.get(API_HEADER):
        return (
            f"{server} has version {version:.20} of the API, and this egoverse has version "
            f"{API_VERSION}: install the release that the server runs"
        )
    if moved := answer.get_redirect_location():
        return f"{server} redirects to {moved!r:.200}: EGOVERSE_URL must be the final address"
    return (
        f"{server} answers {answer.status} {answer.reason}, but not as an EgoDB's web server "
        "does: check EGOVERSE_URL, and any proxy on the way"
    )


def _refusal(answer: Answer, server: str, ours: bool) -> Exception:
    try:
        message = str(json.loads(next(blocks(answer), b""))["detail"])
    except (ValueError, KeyError, TypeError, RecursionError):
        message = f"{server} answers {answer.status} {answer.reason}"
    if answer.status == 401 and ours:
        return UnavailableError(f"{server} does not accept EGOVERSE_TOKEN: it is wrong or revoked")
    if answer.status >= 500 or not (ours or answer.status in (404, 412)):
        return UnavailableError(message)
    kinds = {404: _MissingError, 412: DataError, 422: DataError}
    return kinds.get(answer.status, UsageError)(message)


def _plain(value: Any) -> Any:
    """What filters may hold beside JSON's types: dates, NumPy values, sets."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value) if isinstance(value, date) or not hasattr(value, "__iter__") else list(value)
