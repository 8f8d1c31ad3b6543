"""The connection to the catalog: SQLite or PostgreSQL, with the same transactions on both."""

import json
import logging
import os
import secrets
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import sqlalchemy as sa

from egoverse.db import faults, tables
from egoverse.db.faults import UnavailableError
from egoverse.errors import DataError, UsageError
from egoverse.extras import needs_extra

log = logging.getLogger(__name__)

_WRITE_LOCK = 0x65676F6462
_IDS_PER_QUERY, _MANY_PAGES = 10_000, 25_000
_SIGNS_OF_DAMAGE = (
    "Could not decode",
    "no such table",
    "no such column",
    "unsupported file format",
)
_LATEST_TURN = sa.select(sa.func.max(tables.episodes.c.turn))
_version = sa.Table(
    "alembic_version", sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True)
)


def create_engine(url: str | sa.URL, **connect_args: Any) -> sa.Engine:
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        parsed = sa.make_url("unknown://")
    if parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:"):
        # A new connection parses the schema and has a cold cache, so the latest one is used again.
        pool = {"pool_size": 32, "max_overflow": -1, "pool_use_lifo": True}
        return sa.create_engine(
            parsed.set("sqlite"),
            connect_args={"timeout": faults.PATIENCE_S},
            json_deserializer=tables.decoding(json.loads),
            **pool,
        )
    if parsed.get_backend_name() not in ("postgres", "postgresql"):
        raise UsageError(
            "a database's address is postgresql://USER:PASSWORD@HOST:PORT/NAME or sqlite:///FILE"
        )
    defaults = {"connect_timeout": 5, "client_encoding": "utf8", "keepalives_idle": 30}
    connect_args |= {key: value for key, value in defaults.items() if key not in parsed.query}
    with needs_extra("server"):
        return sa.create_engine(
            parsed.set(drivername="postgresql+psycopg"),
            # A prepared statement's generic plan cannot tell a rare value from a common one.
            connect_args={"prepare_threshold": None, **connect_args},
            pool_pre_ping=True,
        )


def shown(engine: sa.Engine) -> str:
    """Its address, without a password."""
    return unquote(str(engine.url.set(engine.dialect.name, query={})))


@contextmanager
def explained(engine: sa.Engine) -> Iterator[None]:
    """Turn a driver's complaint about the server, the file or our rights into our own error."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        cause = " ".join(str(error.orig).split())
        message = f"cannot use the database {shown(engine)}: {cause}"
        if type(error.orig) is sqlite3.DatabaseError or cause.startswith(_SIGNS_OF_DAMAGE):
            raise DataError(_damaged(engine, cause)) from None
        if isinstance(error, sa.exc.OperationalError) or error.connection_invalidated:
            raise UnavailableError(message) from None
        if getattr(error.orig, "sqlstate", "") in ("42501", "25006"):  # no right; read-only
            raise UsageError(message) from None
        if error.statement is None:  # the address itself
            raise UsageError(message) from None
        raise
    except sqlite3.DatabaseError as error:
        raise DataError(_damaged(engine, error)) from None


def _damaged(engine: sa.Engine, cause: object) -> str:
    return (
        f"cannot use the database {shown(engine)}: it is damaged ({' '.join(str(cause).split())}). "
        "Move it aside, and run 'egoverse restore' with a backup"
    )


def _close(engine: sa.Engine, owner_pid: int) -> None:
    """Closing folds SQLite's log into its file. A forked process leaves its parent's alone."""
    engine.dispose(close=os.getpid() == owner_pid)


class Catalog:
    """Writers take turns, and readers never wait. Opening it creates or upgrades its tables."""

    def __init__(self, url: str | sa.URL, *, create: bool = True) -> None:
        self.engine = create_engine(url)
        weakref.finalize(self, _close, self.engine, os.getpid())
        self._sqlite = self.engine.dialect.name == "sqlite"
        sa.event.listen(self.engine, "connect", _tune_sqlite if self._sqlite else _tune_postgres)
        try:
            with self.read() as connection:
                found = _stored_version(connection)
            if found != tables.VERSION:
                if not create:
                    raise UnavailableError(f"{shown(self.engine)} holds no catalog of this version")
                self._write(_upgrade)
        except BaseException:
            self.engine.dispose()  # nobody else can, and an open connection keeps its lock
            raise

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with explained(self.engine), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        """A connection all of whose queries see the catalog of one moment."""
        with self.read() as connection:
            connection.exec_driver_sql(
                "BEGIN" if self._sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            )
            yield connection

    def check(self, deep: bool) -> None:
        """Refuse a damaged SQLite file. `deep` also compares each index with its table."""
        if self._sqlite:
            with self.read() as connection:
                if (connection.exec_driver_sql("PRAGMA page_count").scalar() or 0) > _MANY_PAGES:
                    log.info("Checking the catalog's file")
                pragma = f"PRAGMA {'integrity' if deep else 'quick'}_check(1)"
                if (found := connection.exec_driver_sql(pragma).scalar()) != "ok":
                    raise DataError(_damaged(self.engine, found))

    def rows(self, statement: sa.Select, **values: Any) -> Sequence[sa.Row]:
        """A query's whole result, waiting for a server that restarts."""

        def attempt() -> Sequence[sa.Row]:
            with self.read() as connection:
                return connection.execute(statement, values).all()

        return self._patiently(attempt)

    def write[T](self, change: Callable[[sa.Connection], T]) -> T:
        """Run `change` alone, in one transaction. It runs again if the connection is lost."""
        return self._write(
            lambda c: change(c.execution_options(**{tables.TURN: latest_turn(c) + 1}))
        )

    def _write[T](self, change: Callable[[sa.Connection], T]) -> T:
        def attempt() -> T:
            with explained(self.engine), self.engine.begin() as connection:
                connection.exec_driver_sql(
                    "BEGIN IMMEDIATE"
                    if self._sqlite
                    else f"SET LOCAL idle_in_transaction_session_timeout = '{faults.PATIENCE_S}s';"
                    f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"
                )
                return change(connection)

        return self._patiently(attempt)

    def analyze(self) -> None:
        """Refresh the planner's statistics, after many rows have changed."""
        with self.read() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql(
                "ANALYZE" if self._sqlite else "VACUUM ANALYZE episodes, texts"
            )

    def analyze_if_grown(self) -> None:
        """PostgreSQL does this by itself. SQLite chooses badly among indexes without it."""
        if self._sqlite:
            with self.read() as connection:
                count = connection.scalar(sa.text("SELECT max(rowid) FROM episodes")) or 0
                known = sa.text("SELECT stat FROM sqlite_stat1 WHERE idx = 'by_content'")
                stat = sa.inspect(connection).has_table("sqlite_stat1") and connection.scalar(known)
            if count > max(2 * int((stat or "0").split()[0]), 5000):
                self.analyze()

    def _patiently[T](self, attempt: Callable[[], T]) -> T:
        deadline, pause = time.monotonic() + faults.PATIENCE_S, 0.1
        while True:
            try:
                return attempt()
            except UnavailableError as error:
                if self._sqlite or time.monotonic() > deadline:
                    raise
                if pause == 0.1:
                    log.warning("%s; trying again for %d s", error, faults.PATIENCE_S)
                time.sleep(pause := min(2 * pause, 2))


def now(connection: sa.Connection) -> float:
    """The database's clock, which every worker shares."""
    if connection.dialect.name == "sqlite":
        return time.time()
    return float(connection.scalar(sa.select(sa.extract("epoch", sa.func.clock_timestamp()))) or 0)


def latest_turn(connection: sa.Connection) -> int:
    """It grows whenever an episode's row is written."""
    return connection.scalar(_LATEST_TURN) or 0


def fact(connection: sa.Connection, name: str) -> str | None:
    return connection.scalar(sa.select(tables.facts.c.value).where(tables.facts.c.name == name))


def insert_new(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert the rows whose keys are not there yet."""
    if rows:
        insert = import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert
        connection.execute(insert(table).on_conflict_do_nothing(), rows)


def rows_of(
    connection: sa.Connection, statement: sa.Select, key: sa.Column[Any], values: Sequence[Any]
) -> Iterator[sa.Row]:
    """The rows of `statement` whose `key` is among any number of `values`."""
    for start in range(0, len(values), _IDS_PER_QUERY):
        some = list(values[start : start + _IDS_PER_QUERY])
        among: sa.ColumnElement[bool]
        if connection.dialect.name == "sqlite":  # one parameter: compiling each costs far more
            listed = sa.func.json_each(json.dumps(some)).table_valued("value")
            among = key.in_(sa.select(listed.c.value))
        else:
            kind: Any = sa.BigInteger if isinstance(some[0], int) else sa.Text
            among = key == sa.any_(sa.literal(some, sa.ARRAY(kind)))
        yield from connection.execute(statement.where(among)).all()


def _tune_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # `write` begins its own transactions
    with suppress(sqlite3.OperationalError):  # read-only, or another process is setting it
        tables.decoding(connection.execute)("PRAGMA journal_mode = WAL")  # it reads the schema
    connection.execute("PRAGMA cache_size = -65536")
    connection.execute("PRAGMA secure_delete = ON")


def _tune_postgres(connection: Any, _record: object) -> None:
    """The default costs are a spinning disk's, and lead the planner past the narrow indexes."""
    connection.execute("SET random_page_cost = 1.1; SET jit = off")
    connection.execute("SET timezone = 'UTC'")  # as SQLite's times, which have no zone, are
    connection.commit()


def _stored_version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(_version.name):
        return None
    return connection.scalar(sa.select(_version))


def _upgrade(connection: sa.Connection) -> None:
    found = _stored_version(connection)
    if found is None:
        if sa.inspect(connection).has_table(tables.episodes.name):
            raise UsageError(
                "this database has another program's 'episodes' table; give EgoDB a database of "
                "its own, and take a published one in with 'egoverse registry import'"
            )
        tables.schema.create_all(connection, checkfirst=False)
        _version.create(connection)
        connection.execute(_version.insert().values(version_num=tables.VERSION))
        connection.execute(tables.facts.insert().values(name="id", value=secrets.token_hex(8)))
    elif not found.isdecimal() or int(found) > int(tables.VERSION):
        raise UsageError(f"the catalog has schema version {found}, which needs a newer egoverse")
    elif found != tables.VERSION:
        from alembic import command, config

        settings = config.Config(attributes={"connection": connection})
        folder = str(Path(__file__).with_name("migrations"))
        settings.set_main_option("script_location", folder.replace("%", "%%"))
        command.upgrade(settings, tables.VERSION)
