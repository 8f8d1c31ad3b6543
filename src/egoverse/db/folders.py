"""A folder of episodes as a catalog in memory, so that it takes the same filters."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import batched
from pathlib import Path

import sqlalchemy as sa

from egoverse.db import journal, manifest, rows, tables
from egoverse.db.pins import describe
from egoverse.episode import Episode, LocalFiles, episode_id, find_episodes
from egoverse.errors import DataError, UsageError
from egoverse.progress import progress

log = logging.getLogger(__name__)

_CATALOG_ONLY = {"created_at", "updated_at", "size_bytes", *tables.MEASURES}


class FolderCatalog:
    """Reads each episode's attributes, and its spans only if `annotations` are wanted."""

    def __init__(self, folder: Path | list[str], annotations: bool) -> None:
        self._folder, self._annotations = folder, annotations
        self._journals: dict[str, tuple[journal.Journal, set[str]]] = {}
        self.held_out: set[str] = set()
        self._plain = ""

    def check_filters(self, keys: Iterable[str]) -> None:
        """After `read`, refuse the columns that only a catalog fills in."""
        if self._plain and (unknown := sorted(set(keys) & _CATALOG_ONLY)):
            raise UsageError(f"cannot filter on {unknown[0]}: {self._plain} is from no catalog")

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        engine = sa.create_engine("sqlite://")
        try:
            with engine.connect() as connection:
                for table in (tables.episodes, tables.texts):
                    connection.execute(sa.schema.CreateTable(table))
                for batch in batched(self._rows(), 500):
                    rows.index_texts(connection, batch)
                    for keys in {tuple(row) for row in batch}:
                        alike = [row for row in batch if tuple(row) == keys]
                        connection.execute(tables.episodes.insert(), alike)
                yield connection
        finally:
            engine.dispose()

    def _rows(self) -> Iterator[rows.Row]:
        seen: dict[str, str] = {}
        faults: dict[str, str] = {}
        paths = find_episodes(self._folder) if isinstance(self._folder, Path) else self._folder
        for path in progress(paths, "Reading episodes", unit=" episodes"):
            id = rows.clean(episode_id(path))
            if seen.setdefault(id, path) != path:
                faults[path] = f"it has the same id as {seen[id]}"
                continue
            try:
                if row := self._row(id, path):
                    yield row
            except (DataError, OSError) as error:
                faults[path] = str(error)
        if faults:
            raise DataError(f"cannot read {len(faults)} of the episodes: {describe(faults)}")
        if not seen:
            raise UsageError(
                f"{self._folder} holds no episodes; convert raw recordings with 'egoverse add'"
            )

    def _row(self, id: str, path: str) -> rows.Row | None:
        synced, withdrawn = self._journal(path.rpartition("/")[0])
        if id in withdrawn:
            log.warning("episode %s was withdrawn, and is left out; 'sync' deletes it", id)
            return None
        episode = Episode(LocalFiles(path), id)
        if entry := synced.entries.get(id):
            if not manifest.stamp(path, entry["files"].split("\0")):
                raise DataError("it has lost files since it was synced; sync it again")
            row = {name: value for name, value in entry["row"].items() if name in tables.COLUMNS}
            for name in ("created_at", "updated_at"):
                row[name] = datetime.fromisoformat(row[name]).astimezone(UTC)
            if entry["held_out"]:
                self.held_out.add(id)
        else:
            self._plain = path
            said = episode.metadata
            row = {**rows.from_metadata(said), **rows.from_extra(said.extra), "status": "ready"}
        if self._annotations:
            row["segments"] = row.get("segments") or rows.segments(episode)
        return row | rows.from_content(episode) | {"episode_hash": id, "zarr_processed_path": path}

    def _folder_includes(self, parent: str) -> bool:
        """False for episodes that were named one by one."""
        return isinstance(self._folder, Path) and Path(parent).is_relative_to(self._folder)

    def _journal(self, parent: str) -> tuple[journal.Journal, set[str]]:
        if parent not in self._journals:
            synced = journal.read(Path(parent))
            if not synced.finished and self._folder_includes(parent):
                raise UsageError(
                    f"the last sync into {parent} has not finished, or its record is damaged, so "
                    "episodes or hold-outs may be missing; run 'egoverse sync' again"
                )
            self._journals[parent] = synced, synced.withdrawn_now()
        return self._journals[parent]
