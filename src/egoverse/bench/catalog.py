"""A catalog of any size, shaped like the published registry, and the time of queries on it."""

from collections.abc import Iterator
from statistics import median
from typing import Any

import sqlalchemy as sa

from egoverse.bench.measure import Figure, wall_seconds
from egoverse.db import EgoDB
from egoverse.db.filters import USABLE
from egoverse.db.tables import episodes

QUERIES: dict[str, dict[str, Any]] = {
    "everything": {},
    "the largest lab": {"lab": "microagi"},
    "a lab whose ids come last": {"lab": "mecka"},
    "a task in two labs": {"task": "task_0", "lab": ["microagi", "rl2"]},
    "a demonstrator": {"operator": "op_7"},
    "humans, by length": {"embodiment": "human", "num_frames": {"min": 300, "max": 1500}},
    "a rare length": {"num_frames": 77},
    "a licence and a date": {"license": "CC BY-SA 4.0", "created_at": {"min": "2026-11-01"}},
    "a rare word": {"search": "object_1234"},
    "a common word": {"search": "fold"},
    "an annotation in a lab": {"annotation": "pick up cup 12", "lab": "microagi"},
    "well-tracked hands": {"left_tracked": {"min": 0.9}, "teleports": 0},
    "quality and length": {"left_tracked": {"min": 0.2}, "num_frames": {"min": 300}},
    "part of a description": {"task_description": {"contains": "object 77"}},
    "part of half the tasks": {"task": {"contains": "task_1"}},
    "part of a lab's name": {"lab": {"contains": "mec"}},
    "part of an id": {"episode_hash": {"contains": "77777"}},
    "what training takes": {**USABLE, "lab": "microagi", "embodiment": "human_bimanual"},
}

# a (a percentile), b and c are pseudo-random. Tasks are skewed; 1 row in 10 has annotations.
_NUMBERS = """
WITH RECURSIVE
    counter(i) AS (SELECT CAST(0 AS BIGINT) UNION ALL SELECT i + 1 FROM counter WHERE i + 1 < :n),
    numbers AS (
        SELECT i, i * 7919 % 1000003 % 100 AS a, i * i % 999983 AS b, i * 104729 % 999979 AS c
        FROM counter
    )
"""
_TASK = "((b % 45) * (c % 45))"
_SCATTER = " * 2654435761 % 4294967291 * 1000003"
"""Real texts have digests for ids."""
_COLUMNS = {
    "episode_hash": "CASE WHEN a BETWEEN 81 AND 87 THEN '692e' ELSE '2026' END"
    " || '-03-14-10-33-' || (100000000 + i)",
    "lab": "CASE WHEN a < 81 THEN 'microagi' WHEN a < 88 THEN 'mecka' WHEN a < 94 THEN 'abc'"
    " WHEN a < 97 THEN 'scale' WHEN a < 99 THEN 'trace' ELSE 'rl2' END",
    "embodiment": "CASE WHEN a BETWEEN 88 AND 93 THEN 'yam_bimanual' ELSE 'human_bimanual' END",
    "task": f"'task_' || {_TASK}",
    "operator": "'op_' || (c % 2087)",
    "scene": "'scene_' || (b % 240)",
    "num_frames": "60 + c % 2200",
    "duration_s": "(60 + c % 2200) / 30.0",
    "task_description": "'pick up the object, pass it to the other hand, fold it ' || (b % 50000)",
    "license": "CASE WHEN b % 3 = 0 THEN '' ELSE 'CC BY-SA 4.0' END",
    "created_at": "{time}('2026-' || (10 + b % 3) || '-14 10:33:28.000000'{as_time})",
    "zarr_processed_path": "'s3://bucket/processed_v3/microagi/2026-03-14-10-33-' || i || '.zarr'",
    "zarr_mp4_path": "'s3://bucket/processed_v3/microagi/2026-03-14-10-33-' || i || '.mp4'",
    "status": "CASE WHEN b % 100 = 1 THEN 'unprocessed' ELSE 'ready' END",
    "is_deleted": "b % 100 = 2",
    "left_tracked": "(b % 101) / 100.0",
    "teleports": "c % 3",
    "about_id": f"(1 + b % 50000){_SCATTER}",
    "annotation_id": f"CASE WHEN i % 10 = 0 THEN (100000 + i / 10){_SCATTER} ELSE 0 END",
}
_TEXTS = (
    f"(1 + i){_SCATTER}, 'task ' || (i % 2000) || '\npick up the object ' || i"
    " || ' with one hand, pass it to the other, and '"
    " || CASE WHEN i % 4 = 0 THEN 'fold' ELSE 'drop' END || ' it\nscene'",
    f"(100000 + i){_SCATTER}, 'reach for the shelf, pick up cup ' || i"
    " || ', wipe it and put it on the saucer'",
)


def fill(db: EgoDB, count: int) -> None:
    """The database makes the rows itself, which is many times faster than importing them."""

    def insert(connection: sa.Connection) -> None:
        is_sqlite = connection.dialect.name == "sqlite"
        casts = (
            {"time": "", "as_time": ""}
            if is_sqlite
            else {"time": "CAST", "as_time": " AS timestamptz"}
        )
        values = ", ".join(_COLUMNS.values()).format(**casts)
        for index in episodes.indexes:
            index.drop(connection)
        rows = (
            f"INSERT INTO episodes ({', '.join(_COLUMNS)}) {_NUMBERS} SELECT {values} FROM numbers"
        )
        connection.execute(sa.text(rows), {"n": count})
        for text, n in zip(_TEXTS, (50_000, count // 10), strict=True):
            connection.execute(
                sa.text(f"INSERT INTO texts {_NUMBERS} SELECT {text} FROM numbers"), {"n": n}
            )
        for index in episodes.indexes:
            index.create(connection)

    db.catalog.write(insert)
    db.catalog.analyze()


def time_queries(db: EgoDB, name: str) -> Iterator[Figure]:
    """The median of three runs, for a count and for a page of 100 rows."""
    for label, filters in QUERIES.items():
        count = median(wall_seconds(lambda: db.count(filters)) for _ in range(3))  # noqa: B023
        page = median(wall_seconds(lambda: list(db.rows(filters, limit=100))) for _ in range(3))  # noqa: B023
        note = f"count {1e3 * count:.0f} ms, page {1e3 * page:.0f} ms; {db.count(filters):,} rows"
        yield Figure(f"{name}: {label}", 1e3 * max(count, page), "ms", note)
