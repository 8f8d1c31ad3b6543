"""One EgoDB: a catalog and a store."""

import hashlib
import hmac
import os
import re
import secrets
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from egoverse import settings
from egoverse.db import searching
from egoverse.db.catalog import Catalog, fact, shown
from egoverse.db.credentials import Access
from egoverse.db.faults import UnavailableError
from egoverse.db.filters import LISTED, Clause, Filters, Where
from egoverse.db.rows import Row, clean, is_operator_hash
from egoverse.db.stores import Stores
from egoverse.db.tables import COLUMNS, episodes, facts, texts
from egoverse.errors import DataError, UsageError
from egoverse.paths import exists, user_path

CATALOG_FILE = "catalog.sqlite"
OPERATOR_KEY, CATALOG_ID = "private/operator.key", "private/catalog.id"
_MAX_PAGE, _NEARBY = 2000, 5000
_IN_ORDER = sa.select(*COLUMNS.values()).order_by(episodes.c.episode_hash)
_BY_ID = _IN_ORDER.where(episodes.c.episode_hash.in_(sa.bindparam("ids")))


class EgoDB:
    """With no arguments, the one that `EGOVERSE_HOME`, `EGOVERSE_DB` and `EGOVERSE_STORE` name.

    With a `home`, those variables are ignored. Nothing is opened or created before it is used.
    `EGOVERSE_URL` comes before them all, and gives a `RemoteDB`.
    """

    remote = False

    def __new__(cls, home: object = None, *_: Any, **options: Any) -> "EgoDB":
        named = home is not None or options.get("database") or options.get("store")
        if cls is EgoDB and not named and os.environ.get("EGOVERSE_URL"):
            from egoverse.db.remote import RemoteDB

            return super().__new__(RemoteDB)
        return super().__new__(cls)

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        database: str | None = None,
        store: str | os.PathLike[str] | None = None,
        access: Access | None = None,
        create: bool = True,
    ) -> None:
        if home is None:
            database = database or os.environ.get("EGOVERSE_DB")
            store = store or os.environ.get("EGOVERSE_STORE")
        self.home = settings.home() if home is None else user_path(home).absolute()
        self.stores = Stores(_store_root(os.fspath(store or self.home / "store")), access)
        self._database, self._create, self._paired = database, create, False

    def __repr__(self) -> str:
        return shown(self.catalog.engine) if self._database else str(self.home)

    @cached_property
    def catalog(self) -> Catalog:
        if self._database:
            return Catalog(self._database, create=self._create)
        path = self.home / CATALOG_FILE
        if not self._create and not exists(path):
            raise UnavailableError(f"{path} does not exist")
        self.home.mkdir(parents=True, exist_ok=True)
        return Catalog(sa.URL.create("sqlite", database=str(path)), create=self._create)

    def close(self) -> None:
        if "catalog" in vars(self):
            self.catalog.engine.dispose()

    def count(self, filters: Filters | None = None) -> int:
        where = Where(filters, LISTED, self.operator_alias)
        statement = sa.select(sa.func.count()).select_from(episodes).where(where.clause)
        return int(self.catalog.rows(statement)[0][0])

    def rows(
        self, filters: Filters | None = None, *, limit: int | None = None, after: str = ""
    ) -> Iterator[Row]:
        """Rows in order of id, with full addresses. A page continues `after` the last one's id."""
        where, after = Where(filters, LISTED, self.operator_alias), clean(after)
        wanted = where.clause & (episodes.c.episode_hash > after) if after else where.clause
        statement = _IN_ORDER.limit(limit)
        with self.catalog.read() as connection:
            if limit and limit <= _MAX_PAGE:
                wanted = episodes.c.episode_hash.in_(
                    _page_ids(connection, where.clause, after, limit)
                )
            else:
                statement = statement.execution_options(yield_per=_MAX_PAGE)
            yield from map(self._listed, connection.execute(statement.where(wanted)))

    def values(self, names: Sequence[str], filters: Filters) -> Iterator[Row]:
        """At least these columns of `rows`, in any order, which is several times faster."""
        if self.remote:
            yield from self.rows(filters)
            return
        where = Where(filters, LISTED, self.operator_alias)
        statement = sa.select(*(COLUMNS[name] for name in names)).where(where.clause)
        with self.catalog.read() as connection:
            for found in connection.execute(statement.execution_options(yield_per=_MAX_PAGE)):
                yield dict(zip(names, found, strict=True))

    def rows_by_id(self, ids: Sequence[str]) -> list[Row]:
        """Up to a page of rows, as `rows` gives them."""
        return list(map(self._listed, self.catalog.rows(_BY_ID, ids=ids)))

    def _listed(self, values: sa.Row) -> Row:
        row = as_json(values)
        for name in ("zarr_processed_path", "zarr_mp4_path"):
            row[name] = self.stores.address(row[name])
        return row

    def row(self, episode_id: str) -> Row:
        """One episode's row, even a withdrawn one's, with its paths as they are stored."""
        where = Where({"episode_hash": episode_id}, {})
        with self.catalog.read() as connection:
            values = connection.execute(sa.select(*COLUMNS.values()).where(where.clause)).first()
            if values is None:
                raise UsageError(where.explain_empty(connection))
        return as_json(values)

    def read_about(self, ids: Sequence[str]) -> AbstractContextManager[sa.Connection]:
        """A catalog that knows at least these episodes, as far as this one does."""
        return self.catalog.read()

    def explain_empty(self, filters: Filters | None) -> str:
        with self.catalog.read() as connection:
            return Where(filters, LISTED, self.operator_alias).explain_empty(connection)

    def hash_operator(self, name: str) -> str:
        """The keyed hash that stands for a demonstrator, however the name is capitalised."""
        return _keyed(self._key, name)

    def operator_alias(self, name: str) -> str:
        """`hash_operator` for a reader, who creates no key and may have no right to it."""
        return _keyed(self._readable_key, name) if self._readable_key else name

    def check_store(self, *, pair: bool = True) -> None:
        """Refuse a catalog and a store that are not each other's. Two new ones become a `pair`.

        Files in another store would be lost to readers, and another catalog would see orphans.
        """
        if self._paired:
            return
        with self.catalog.read() as connection:
            id, expected = fact(connection, "id") or "", fact(connection, "store")
        if (owner := self.store_owner()) not in ("", id):
            raise UsageError(
                f"{self.stores.root} is the store of another catalog than {self}. Set EGOVERSE_DB "
                "or, if that catalog is lost, run 'egoverse restore'"
            )
        if not (expected or pair):
            return
        key = self.store_key() if expected else self._key
        mark = hashlib.sha256(key).hexdigest()[:16] if key else ""

        def note(connection: sa.Connection) -> str:
            if (known := fact(connection, "store")) is None:
                connection.execute(facts.insert().values(name="store", value=mark))
            return known or mark

        if (expected or self.catalog.write(note)) != mark:
            raise UsageError(
                f"{self.stores.root} is not the store of the catalog {self}: it lacks that "
                f"catalog's {OPERATOR_KEY}. Set EGOVERSE_STORE or, if that store is lost, run "
                "'egoverse restore'"
            )
        if pair and not owner:
            self._keep(CATALOG_ID, id)
        self._paired = pair

    def store_owner(self) -> str:
        """The id of the catalog that the store belongs to, if any."""
        return self._kept(CATALOG_ID, 16).decode()

    def store_key(self) -> bytes:
        """The key of the demonstrators' hashes, if the store has one yet."""
        return self._kept(OPERATOR_KEY, 64)

    @cached_property
    def _key(self) -> bytes:
        if not (key := self.store_key()):
            self._keep(OPERATOR_KEY, secrets.token_hex(32))
        return key or self.store_key()

    @cached_property
    def _readable_key(self) -> bytes:
        with suppress(UnavailableError, UsageError):
            return self.store_key()
        return b""

    def _keep(self, key: str, digits: str) -> None:
        self.stores.own.put(key, digits.encode(), replace=False)
        self.stores.own.flush([key])

    def _kept(self, key: str, length: int) -> bytes:
        try:
            digits = self.stores.own.get(key, (0, length + 1))
        except FileNotFoundError:
            return b""
        if not re.fullmatch(b"[0-9a-f]{%d}" % length, digits):
            raise DataError(f"{self.stores.root}/{key} is damaged; copy it from a backup")
        return digits


def _page_ids(connection: sa.Connection, wanted: Clause, after: str, limit: int) -> list[str]:
    """Look among the next few rows; if matches are rare there, sort all of them from an index.

    Left to itself, a planner may walk the whole table in order, or sort half of it.
    """
    id, wanted = episodes.c.episode_hash, searching.resolved(connection, wanted)
    # A search for something common reads every text again at each try.
    searches = any(
        getattr(part, "table", None) is texts for part in sa.sql.visitors.iterate(wanted)
    )
    for reach in (_NEARBY,) if searches or 16 * limit > _NEARBY else (4 * limit, _NEARBY):
        edge = connection.scalar(
            sa.select(id).where(id > after).order_by(id).offset(reach).limit(1)
        )
        if edge is None:
            break
        window = sa.select(id, wanted.label("wanted")).where(id > after, id < edge).order_by(id)
        nearby = window.limit(reach).subquery()
        ids = connection.scalars(
            sa.select(nearby.c.episode_hash)
            .where(nearby.c.wanted)
            .order_by(nearby.c.episode_hash)
            .limit(limit)
        ).all()
        if len(ids) == limit:
            return list(ids)
    unindexed = id.concat("")
    later = wanted & (unindexed > after) if after else wanted
    return list(connection.scalars(sa.select(id).where(later).order_by(unindexed).limit(limit)))


def as_json(values: sa.Row) -> Row:
    """A row of `COLUMNS` as JSON values."""
    row = dict(zip(COLUMNS, values, strict=True))
    for name in ("created_at", "updated_at"):
        row[name] = iso_time(row[name])
    return row


def iso_time(moment: datetime) -> str:
    """SQLite's times come without their zone, which is UTC."""
    return (moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat()


def _keyed(key: bytes, name: str) -> str:
    name = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    if not name or is_operator_hash(name):
        return name
    return "op_" + hmac.new(key, name.encode(errors="replace"), "sha256").hexdigest()[:16]


def _store_root(url: str) -> str:
    if re.fullmatch(r"s3://[\w.-]+(/(?!\.\.?(/|$))[^/]+)*/*", url := url.strip()):
        return url.rstrip("/")
    if re.match(r"\w\w+:/", url := url.removeprefix("file://")):
        raise UsageError(f"a store is a folder or s3://BUCKET/PREFIX, not {url!r}")
    return str(user_path(url).absolute())
