"""The files of a shared EgoDB's episodes, through its web server, as a store."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote, urlencode

from egoverse.db import forking
from egoverse.db.client import Answer, Client, blocks, whole
from egoverse.db.faults import UnavailableError
from egoverse.db.stores import Stores

_REUSE_S = 120
"""A presigned address is used for at most this long; the server makes it last longer."""


@dataclass(frozen=True)
class EpisodeStore:
    """The reading half of `Store`, for one episode's files."""

    client: Client
    episode_id: str
    access = True

    @property
    def url(self) -> str:
        return self.client.url

    def get(self, key: str, span: forking.Span = None) -> bytes:
        return whole(partial(self._open, key, forking.range_header(span)))

    def etag(self, key: str) -> str:
        answer = self._open(key, {"Range": "bytes=0-0"})
        answer.drain_conn()
        return answer.headers.get("ETag", "")

    def stream(self, key: str, etag: str = "") -> Iterator[bytes]:
        yield from blocks(self._open(key, {"If-Match": etag} if etag else {}))

    def list(self, prefix: str) -> Iterator[dict[str, Any]]:
        yield from self.client.call(self._route("files", prefix))

    def _route(self, name: str, key: str) -> str:
        return f"/api/episodes/{quote(self.episode_id, safe='')}/{name}?{urlencode({'key': key})}"

    def _open(self, key: str, headers: dict[str, str]) -> Answer:
        signed = _addresses(self, int(time.time() // _REUSE_S))
        answer = self.client.send("GET", signed.get(key) or self._route("file", key), None, headers)
        if answer.status == 307:
            answer.drain_conn()
            signed[key] = answer.headers.get("Location", "")
            answer = self.client.send("GET", signed[key], None, headers)
        if answer.status not in ((206, 416) if "Range" in headers else (200,)):
            answer.close()
            raise UnavailableError(f"{self.url} answers {answer.status} for the bytes of {key}")
        return answer


@lru_cache(maxsize=4096)
def _addresses(_store: EpisodeStore, _period: int) -> dict[str, str]:
    return {}


@dataclass(frozen=True)
class ServerStores(Stores):
    """`root` is the server's address."""

    client: Client | None = None
    owners: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    """The ids of imported episodes by their paths, which need not contain them."""

    def address(self, path: str) -> str:
        return path if not path or "://" in path else f"{self.root}/{path}"

    def locate(self, path: str) -> tuple[Any, str]:
        assert self.client
        return EpisodeStore(self.client, self.owners.get(path) or path.split("/")[1]), path
