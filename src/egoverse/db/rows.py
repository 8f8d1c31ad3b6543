"""Rows of the episodes table: from an episode's metadata, and with their searchable text."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from egoverse.db import tables
from egoverse.db.catalog import insert_new
from egoverse.errors import DataError

if TYPE_CHECKING:
    from egoverse.episode import Episode, Metadata

Row = dict[str, Any]

MAX_NAME = 200
"""Characters in an indexed value, such as a task or a scene; bytes in an id."""
MAX_TEXT = 100_000
ABOUT = ("task", "task_description", "scene")
"""The first lines of an episode's searchable text."""
LIST_MARKS = {"objects": "\t", "tags": "\v"}
_NAMES = ("operator", "lab", "task", "scene", "embodiment", "robot_name", "rig_name", "license")


def clean(text: str) -> str:
    """One spelling of text that looks the same, which either database can hold."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.encode(errors="replace").decode())
    return text.replace("\0", "").strip()


def fold(text: str) -> str:
    """Text as a search compares it: without case, and with underscores as spaces."""
    return " ".join(clean(text).casefold().replace("_", " ").split())


def is_operator_hash(name: str) -> bool:
    return bool(re.fullmatch("op_[0-9a-f]{16}", name))


def check_id(episode_id: str) -> str:
    """An id names a folder, wherever the episode is synced."""
    plain = episode_id.isprintable() and not {"/", "\\"} & set(episode_id)
    if not plain or episode_id[:1] in ("", ".") or len(episode_id.encode()) > MAX_NAME:
        raise DataError(f"{episode_id!r:.80} cannot be an episode's id, which must name a folder")
    return episode_id


def check_sizes(row: Mapping[str, Any]) -> None:
    for name in (*_NAMES, "task_description", *LIST_MARKS):
        limit = MAX_NAME if name in _NAMES else MAX_TEXT
        if len(str(row.get(name, ""))) > limit:
            raise DataError(f"its {name} is longer than {limit:,} characters")


def from_metadata(metadata: "Metadata") -> Row:
    names = ("task", "task_description", "lab", "operator", "scene", "license", "recording")
    tags = metadata.extra.get("tags")
    return {
        **{name: clean(getattr(metadata, name)) for name in names},
        "objects": [clean(name) for name in metadata.objects],
        "rig_name": clean(metadata.rig),
        "is_eval": metadata.is_eval,
        "tags": [clean(str(tag)) for tag in tags] if isinstance(tags, list | tuple) else [],
    }


def from_extra(extra: Mapping[str, Any]) -> Row:
    """The columns that `Metadata` has no field for."""
    row: Row = {"robot_name": clean(str(extra.get("robot_name", "")))}
    if isinstance(extra.get("eval_success"), bool):
        row["eval_success"] = extra["eval_success"]
    if isinstance(score := extra.get("eval_score"), int | float) and abs(score) < 1e300:
        row["eval_score"] = float(score)
    return row


def from_content(episode: "Episode") -> Row:
    """The columns that follow from the stored files, whatever anybody says about them."""
    return {
        "embodiment": episode.embodiment.name,
        "num_frames": episode.num_frames,
        "duration_s": episode.duration_s,
    }


def segments(episode: "Episode") -> list[Row] | None:
    """Its annotations, in the published registry's form."""
    return [
        {
            "label": clean(span.text),
            "start_seconds": span.start / episode.fps,
            "end_seconds": span.end / episode.fps,
        }
        for span in episode.annotations
    ] or None


def marked(column: str, name: str) -> str:
    """How an object or a tag stands in its episode's searchable text."""
    return f"{LIST_MARKS[column]}{fold(name)}{LIST_MARKS[column]}"


def index_texts(connection: sa.Connection, rows: Iterable[Row]) -> None:
    """Store the searchable text of whole rows, and point each row at its own."""
    ids: dict[str, int] = {"": 0}

    def id_of(text: str) -> int:
        if text not in ids:
            ids[text] = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1
        return ids[text]

    for row in rows:
        about = [fold(row[name]) for name in ABOUT]
        about += [marked(column, name) for column in LIST_MARKS for name in row.get(column, ())]
        row["about_id"] = id_of("\n".join(about))
        labels = {fold(segment["label"]) for segment in row.get("segments") or ()}
        row["annotation_id"] = id_of("\n".join(sorted(labels)))
    insert_new(connection, tables.texts, [{"id": id, "folded": text} for text, id in ids.items()])
