"""The catalog's schema. A change here needs a step in `migrations/versions`, and a new VERSION."""

import sqlite3
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

VERSION = "1"

TURN = "egoverse_turn"
"""A writing connection's option: a number above that of each earlier change to an episode."""

schema = sa.MetaData()


class _Text(sa.TypeDecorator[str]):
    """Ordered by code point on either database, as Python orders it."""

    impl = sa.Text
    cache_ok = True

    def load_dialect_impl(self, dialect: sa.Dialect) -> sa.types.TypeEngine[Any]:
        return sa.Text(collation="C" if dialect.name == "postgresql" else None)


def decoding(decode: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """SQLite's pages have no checksums, so damage may first show as a bad text, time or JSON."""

    def checked(stored: Any) -> Any:
        try:
            return decode(stored)
        except (ValueError, TypeError) as error:
            raise sqlite3.DatabaseError(f"a value cannot be read: {error}") from None

    return checked


class _SqliteTime(sqlite.DATETIME):
    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], Any]:
        return decoding(cast(Any, super().result_processor(dialect, coltype)))


_Time = sa.DateTime(timezone=True).with_variant(_SqliteTime(), "sqlite")


def _texts(names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, _Text, nullable=False, server_default="") for name in names.split()]


def _column(name: str, kind: Any, default: object) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, server_default=sa.text(str(default)))


def _time(name: str) -> sa.Column[Any]:
    """SQLite's own default is text in another form, which compares wrongly with ours."""
    defaults: Any = {"default": lambda: datetime.now(UTC), "server_default": sa.func.now()}
    return sa.Column(name, _Time, nullable=False, **defaults)


def _turn(context: Any) -> int:
    return int(context.execution_options.get(TURN, 0))


def _episode() -> sa.Column[Any]:
    return sa.Column("episode_hash", _Text, primary_key=True)


_AMOUNTS = (
    "left_tracked right_tracked left_in_view right_in_view frozen_share swapped_share dark_share "
    "blurred_share idle_share jitter_mm bone_change_mm palm_error_deg"
)
MEASURES: dict[str, Any] = {
    **dict.fromkeys(_AMOUNTS.split(), sa.Double),
    "teleports": sa.Integer,
    "time_gaps": sa.Integer,
    "wrong_units": sa.Boolean,
    "active_hand": _Text,
    "mobility": _Text,
}
"""Quality figures of the current revision. They are null where nobody measured them."""

REGISTRY = "registry"
"""The `source` of rows that were imported, whose files lie elsewhere."""
STATUSES = ("ready", "queued", "waiting", "failed", "unprocessed", "split")
REVIEWS = ("", "accepted", "rejected")

episodes = sa.Table(
    "episodes",
    schema,
    # The published registry's columns. A path is a key in our store, or a full address.
    _episode(),
    *_texts("operator lab task embodiment robot_name rig_name"),
    _column("num_frames", sa.Integer, -1),
    *_texts("task_description scene"),
    _column("objects", sa.JSON, "'[]'"),
    *_texts("zarr_processed_path zarr_mp4_path zarr_processing_error"),
    _column("is_deleted", sa.Boolean, "false"),
    _column("is_eval", sa.Boolean, "false"),
    _column("eval_score", sa.Double, -1),
    _column("eval_success", sa.Boolean, "true"),
    *_texts("license"),
    sa.Column("segments", sa.JSON(none_as_null=True)),
    _time("created_at"),
    _time("updated_at"),
    # Ours.
    *_texts("status review source recording parent checksum"),
    _column("revision", sa.Integer, 0),
    _column("duration_s", sa.Double, 0),
    _column("size_bytes", sa.BigInteger, 0),
    *(sa.Column(name, kind) for name, kind in MEASURES.items()),
    _column("tags", sa.JSON, "'[]'"),
    *_texts("duplicate_of"),
    _column("published", sa.Boolean, "false"),
    sa.Column("content_hash", _Text),
    _column("about_id", sa.BigInteger, 0),
    _column("annotation_id", sa.BigInteger, 0),
    *_texts("edited"),  # names of the columns in which people have overruled a registry
    sa.Column(
        "turn", sa.BigInteger, nullable=False, server_default="0", default=_turn, onupdate=_turn
    ),
)
INTERNAL = ("content_hash", "about_id", "annotation_id", "edited", "turn")
COLUMNS = {str(column.name): column for column in episodes.c if column.name not in INTERNAL}

_STATE = "status is_eval review is_deleted published"
_live = episodes.c.is_deleted == sa.false()
sa.Index("by_content", episodes.c.content_hash, unique=True)
sa.Index("by_turn", episodes.c.turn)
_gone = episodes.c.is_deleted == sa.true()
sa.Index("by_deletion", episodes.c.episode_hash, sqlite_where=_gone, postgresql_where=_gone)
_faulty = episodes.c.zarr_processing_error != ""
sa.Index("by_fault", episodes.c.episode_hash, sqlite_where=_faulty, postgresql_where=_faulty)
# A count or a page reads one of these, and not the table, whose rows are five times as wide.
# Those that hold only values which repeat are a tenth of the size again on PostgreSQL.
for _names in (
    "task lab embodiment num_frames scene operator about_id annotation_id episode_hash",
    "lab embodiment episode_hash",
    "embodiment lab rig_name license num_frames",
    "duration_s lab embodiment size_bytes",
    "created_at license source lab embodiment num_frames",
    f"{' '.join(MEASURES)} duplicate_of lab embodiment task num_frames duration_s scene"
    " operator about_id annotation_id",  # PostgreSQL takes 32 columns
    "operator lab",
    "scene lab",
    "recording",
    "about_id lab",
    "annotation_id lab",
):
    _columns = [episodes.c[name] for name in f"{_names} {_STATE}".split()]
    sa.Index(f"by_{_columns[0].name}", *_columns, sqlite_where=_live, postgresql_where=_live)
# SQLite would take this one for any range of lengths, and then look each row up in the table.
_columns = [episodes.c[n] for n in f"num_frames left_tracked right_tracked lab {_STATE}".split()]
sa.Index("by_num_frames", *_columns, postgresql_where=_live).ddl_if(dialect="postgresql")

texts = sa.Table(
    "texts",
    schema,
    # Many episodes share a description, so a search reads each distinct text once.
    sa.Column(
        "id",
        sa.BigInteger().with_variant(sa.Integer, "sqlite"),
        primary_key=True,
        autoincrement=False,
    ),
    *_texts("folded"),
)

revisions = sa.Table(
    "revisions",
    schema,
    _episode(),
    sa.Column("revision", sa.Integer, primary_key=True, autoincrement=False),
    *_texts("zarr_processed_path zarr_mp4_path checksum reason author"),
    _column("findings", sa.JSON, "'[]'"),
    _time("created_at"),
)

jobs = sa.Table(
    "jobs",
    schema,
    _episode(),
    sa.Column("bundle", sa.JSON, nullable=False),
    *_texts("format state holder error"),
    _column("converter", sa.Integer, 0),  # the version that last ran
    _column("claims", sa.Integer, 0),
    _column("faults", sa.Integer, 0),
    _column("due", sa.Double, 0),  # when a lease ends, or a retry may start; seconds since 1970
    sa.Index("by_state", "state", "claims", "episode_hash"),
)

raw_files = sa.Table(
    "raw_files",
    schema,
    # Episodes may share a raw file, which must outlive all of them.
    _episode(),
    sa.Column("key", _Text, primary_key=True),
    sa.Index("by_key", "key"),
)

likeness = sa.Table(
    "likeness",
    schema,
    # Near-duplicates share some of their keys.
    sa.Column("key", sa.BigInteger, primary_key=True, autoincrement=False),
    _episode(),
    sa.Index("by_episode", "episode_hash"),
)

withdrawals = sa.Table(
    "withdrawals",
    schema,
    sa.Column("kind", _Text, primary_key=True),  # episode or operator
    sa.Column("name", _Text, primary_key=True),
    *_texts("reason"),
    _time("created_at"),
)

roles = sa.Table(
    "roles",
    schema,
    sa.Column("user_name", _Text, primary_key=True),
    sa.Column("lab", _Text, primary_key=True),
    *_texts("role"),
)

tokens = sa.Table(
    "tokens",
    schema,
    sa.Column("id", _Text, primary_key=True),
    *_texts("user_name digest label"),
    sa.Column("within", sa.JSON(none_as_null=True)),  # the only labs in which it counts
    _time("created_at"),
    sa.Column("revoked_at", _Time),
    sa.Index("by_digest", "digest", unique=True),
)

changes = sa.Table(
    "changes",
    schema,
    sa.Column("id", sa.Integer, primary_key=True),
    _time("created_at"),
    *_texts("author action lab subject"),
)

offers = sa.Table(
    "offers",
    schema,
    # The uploads that were announced lately, which count against their users' quotas.
    sa.Column("id", sa.Integer, primary_key=True),
    _time("created_at"),
    *_texts("user_name folder"),  # no folder once it is complete
    _column("size_bytes", sa.BigInteger, 0),
    sa.Index("by_user", "user_name", "folder"),
)

results = sa.Table(
    "results",
    schema,
    # One row for each scored rollout on a real robot; `results.Result` describes the columns.
    sa.Column("lab", _Text, primary_key=True),
    sa.Column("sheet", _Text, primary_key=True),
    sa.Column("rollout", sa.Integer, primary_key=True, autoincrement=False),
    *_texts("task protocol metric robot method domain scene stopped failure notes"),
    *(_column(name, sa.Integer, 0) for name in ("planned", "method_rank", "start", "possible")),
    _column("objects", sa.JSON, "'[]'"),
    _column("stages", sa.JSON, "'{}'"),
    sa.Column("success", sa.Boolean),
)

facts = sa.Table("facts", schema, sa.Column("name", _Text, primary_key=True), *_texts("value"))
