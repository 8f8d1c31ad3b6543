"""What `sync` put in a folder: JSON lines with checksums, of which an episode's last one counts.

Lines are appended as episodes arrive, so a sync that is killed loses none of its work.
"""

import json
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from egoverse.atomic import write_text
from egoverse.db.catalog import fact, rows_of
from egoverse.db.egodb import EgoDB
from egoverse.db.tables import episodes
from egoverse.errors import DataError, EgoVerseError

FOLDER, VERSION = ".egoverse", 1
_MAX_LINE_BYTES = 16 << 20


@dataclass
class Journal:
    folder: Path
    entries: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By id: its catalog `row`, whether it is `held_out`, its `files` and their `stamp`."""
    withdrawn: set[str] = field(default_factory=set)
    catalog: str = ""
    """The id of the catalog that the episodes came from."""
    finished: bool = True
    """False too if lines are lost, as hold-outs would be lost with them."""

    @property
    def path(self) -> Path:
        return self.folder / FOLDER / "synced.jsonl"

    def append(self, **line: Any) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write("\n" + _framed(line))  # a line cut short by a full disk stays apart
        self._apply(line)

    def rewrite(self) -> None:
        head = {"version": VERSION, "catalog": self.catalog, "finished": self.finished}
        lines = [*({"withdrawn": id} for id in sorted(self.withdrawn)), *self.entries.values()]
        write_text(self.path, "\n".join(map(_framed, [{**head, "lines": len(lines)}, *lines])))

    def withdrawn_now(self) -> set[str]:
        """With those withdrawn since the last sync, if their catalog is ours and answers."""
        if self.entries:
            with suppress(EgoVerseError):
                db = EgoDB(create=False)
                with db.read_about(list(self.entries)) as connection:
                    if fact(connection, "id") == self.catalog:
                        return self.withdrawn | deleted_among(connection, list(self.entries))
        return self.withdrawn

    def _apply(self, line: dict[str, Any]) -> None:
        if line.get("version", VERSION) != VERSION:
            raise DataError(f"{self.folder} was synced by a newer egoverse")
        self.catalog = line.get("catalog", self.catalog)
        self.finished = line.get("finished", self.finished)
        if "row" in line:
            self.entries[line["row"]["episode_hash"]] = line
            self.withdrawn.discard(line["row"]["episode_hash"])
        if "withdrawn" in line:
            self.withdrawn.add(line["withdrawn"])


def deleted_among(connection: sa.Connection, ids: list[str]) -> set[str]:
    deleted = sa.select(episodes.c.episode_hash).where(episodes.c.is_deleted)
    return {row[0] for row in rows_of(connection, deleted, episodes.c.episode_hash, ids)}


def read(folder: Path) -> Journal:
    journal, whole = Journal(folder), True
    try:
        file = journal.path.open("rb")
    except (FileNotFoundError, NotADirectoryError):
        return journal
    with file:
        bodies = []
        while text := file.readline(_MAX_LINE_BYTES):
            if text[2:10] == b"%08x" % zlib.crc32(body := text.rstrip()[13:-1]) and body:
                bodies.append(body)
                continue
            whole = False
            if len(text) == _MAX_LINE_BYTES:
                break
    expected = None
    for line in json.loads(b"[%b]" % b",".join(bodies)):  # in one call, the lines share their keys
        journal._apply(line)
        expected = line.get("lines", expected)
    journal.finished &= whole and expected is not None and len(bodies) > expected
    return journal


def _framed(line: dict[str, Any]) -> str:
    text = json.dumps(line)
    return f'["{zlib.crc32(text.encode()):08x}", {text}]'
