"""A shared EgoDB through its web server, for those who hold a token and no other key."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from typing import Any

import sqlalchemy as sa

from egoverse import settings
from egoverse.db import excerpts, pins
from egoverse.db.client import Client
from egoverse.db.egodb import EgoDB
from egoverse.db.filters import Filters, Where
from egoverse.db.rows import Row
from egoverse.db.selection import Selection
from egoverse.db.server_files import ServerStores
from egoverse.errors import UsageError

_PAGE = 2000


class RemoteDB(EgoDB):
    """What `EgoDB()` gives when `EGOVERSE_URL` is set."""

    remote = True

    def __init__(self, _home: None = None, *, url: str = "", token: str = "", **_: Any) -> None:
        url = (url or os.environ["EGOVERSE_URL"]).strip().rstrip("/")
        self.home, self._url = settings.home(), url
        self._token = (token or os.environ.get("EGOVERSE_TOKEN", "")).strip()
        self._owners: dict[str, str] = {}
        self._alias = cache(lambda name: self.client.call("/api/alias", {"name": name})["alias"])

    def __repr__(self) -> str:
        return self._url

    @property
    def client(self) -> Client:
        return Client(self._url, self._token)

    @property
    def stores(self) -> ServerStores:  # type: ignore[override]
        """Made late, as reading a plain folder needs no token."""
        return ServerStores(self._url, client=self.client, owners=self._owners)

    @property
    def catalog(self) -> Any:
        raise UsageError(
            "this needs the catalog and the store themselves, which EGOVERSE_URL does not give; "
            "run it on the server, or unset EGOVERSE_URL"
        )

    def check_store(self, *, pair: bool = True) -> None:
        _ = self.catalog

    def count(self, filters: Filters | None = None) -> int:
        return int(self._ask("count", filters)["count"])

    def explain_empty(self, filters: Filters | None) -> str:
        return str(self._ask("count", filters)["why_none"])

    def rows(
        self, filters: Filters | None = None, *, limit: int | None = None, after: str = ""
    ) -> Iterator[Row]:
        while limit is None or limit > 0:
            page = self._ask("search", filters, limit=min(limit or _PAGE, _PAGE), after=after)
            yield from page["episodes"]
            if not (after := page["next"]):
                return
            limit = limit and limit - len(page["episodes"])

    def row(self, episode_id: str) -> Row:
        if found := self._excerpt([episode_id])["episodes"]:
            return dict(found[0])
        raise UsageError(self.explain_empty({"episode_hash": episode_id}))

    def operator_alias(self, name: str) -> str:
        return str(self._alias(name))

    hash_operator = operator_alias

    def read_about(self, ids: Sequence[str]) -> AbstractContextManager[sa.Connection]:
        ids, step = sorted(set(ids)), excerpts.MAX_IDS
        starts = range(0, len(ids) or 1, step)
        return excerpts.as_catalog(self._excerpt(ids[start : start + step]) for start in starts)

    def select(self, filters: Filters | None) -> Selection:
        found = pins.parse(self._ask("pin", filters))
        self._note(zip(*map(found.column, ("zarr_processed_path", "episode_hash")), strict=True))
        return replace(found, stores=self.stores)

    def _ask(self, route: str, filters: Filters | None, **more: Any) -> Any:
        return self.client.call(f"/api/{route}", {"filters": Where(filters, {}).filters, **more})

    def _excerpt(self, ids: list[str]) -> Any:
        part = self.client.call("/api/excerpt", {"ids": ids})
        found = (*part["episodes"], *part["revisions"])
        self._note((row["zarr_processed_path"], row["episode_hash"]) for row in found)
        return part

    def _note(self, paths: Iterable[tuple[str, str]]) -> None:
        self._owners |= {path: id for path, id in paths if not path.startswith("episodes/")}
