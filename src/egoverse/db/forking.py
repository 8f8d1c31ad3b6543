"""Reading a bucket from a forked process, such as a DataLoader's worker.

obstore's threads do not survive a fork, and its requests then hang. Signing an address needs no
thread, so a forked process signs with obstore and fetches with urllib3.
"""

import os
import urllib.request
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

import obstore

from egoverse.db import faults
from egoverse.db.faults import UnavailableError

if TYPE_CHECKING:
    import urllib3

Span = tuple[int, int] | int | None

started = False
"""Whether obstore's threads may be running in this process."""
inherited = False
"""Whether they ran in a process that this one was forked from."""


def request(
    client: Any, method: Literal["GET", "HEAD"], key: str, span: Span, address: str
) -> tuple[bytes, str]:
    """The bytes, and the object's ETag."""
    import urllib3

    url = obstore.sign(client, method, key, timedelta(hours=1))
    headers = range_header(span)
    try:
        answer = pool(*urlsplit(url)[:2]).request(
            method, url, headers=headers, decode_content=False
        )
    except urllib3.exceptions.HTTPError as error:
        # Not the error's own text, in which the address has its signature.
        cause = getattr(error, "reason", None) or type(error).__name__
        raise UnavailableError(f"cannot use {address}: {cause}") from None
    if answer.status == 404:
        raise FileNotFoundError(f"{address} is not in the store")
    if answer.status == 416:
        return b"", ""
    if answer.status != (206 if headers else 200):
        raise UnavailableError(f"the store answers {answer.status} {answer.reason} for {address}")
    return answer.data, answer.headers.get("ETag", "")


def range_header(span: Span) -> dict[str, str]:
    wanted = span and (f"-{span}" if isinstance(span, int) else f"{span[0]}-{span[1] - 1}")
    return {"Range": f"bytes={wanted}"} if wanted else {}


@cache
def pool(scheme: str, host: str) -> "urllib3.PoolManager":
    import urllib3

    busy = (429, 500, 502, 503, 504)
    retries = urllib3.Retry(20, backoff_factor=0.1, backoff_max=4, status_forcelist=busy)
    options: Any = {"maxsize": 128, "retries": retries, "timeout": faults.PATIENCE_S}
    proxy = not urllib.request.proxy_bypass(host) and urllib.request.getproxies().get(scheme)
    return urllib3.ProxyManager(proxy, **options) if proxy else urllib3.PoolManager(**options)


def _after_fork() -> None:
    global inherited
    inherited = started
    pool.cache_clear()


os.register_at_fork(after_in_child=_after_fork)
