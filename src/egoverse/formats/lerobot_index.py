"""Writing a LeRobot dataset's `meta` folder, an episode at a time."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

from egoverse.episode.names import encodable
from egoverse.formats import lerobot_meta
from egoverse.formats.lerobot_columns import IMAGES
from egoverse.formats.lerobot_plan import Plan

CHUNK_FILES = 1000
PATHS = {
    "v3.0": (
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
    "v2.1": (
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ),
}
"""The templates of tables and of videos."""

_ROWS_PER_GROUP = 200
_V2_STATS = ("min", "max", "mean", "std", "count")
# LeRobot reads the tasks with pandas, and needs their text as the index.
_TASKS_AS_PANDAS = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {
            "name": name,
            "field_name": name,
            "pandas_type": kind,
            "numpy_type": dtype,
            "metadata": None,
        }
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


class Index(ExitStack):
    """`episodes` and `frames` count what has been added."""

    def __init__(self, root: Path, plan: Plan, version: str) -> None:
        super().__init__()
        self._root, self._plan, self.version = root, plan, version
        self.episodes = self.frames = 0
        self._tasks: dict[str, int] = {}
        self._licences: set[str] = set()
        self._files: dict[str, TextIO] = {}
        self._rows: list[dict[str, Any]] = []
        self._table: Any = None
        (root / "meta").mkdir()

    def task_number(self, text: str) -> int:
        return self._tasks.setdefault(text, len(self._tasks))

    def add(
        self,
        length: int,
        tasks: list[str],
        place: tuple[int, int, int],
        stats: dict[str, Any],
        note: dict[str, Any],
    ) -> None:
        """`place` is the chunk, the file, and the frames of that file before this episode."""
        row = {"episode_index": self.episodes, "tasks": tasks, "length": length}
        self._line(
            lerobot_meta.OURS,
            {"format": lerobot_meta.OURS_VERSION, "episode_index": self.episodes, **note},
        )
        self._licences.add(encodable(note["metadata"]["license"]) or "not stated")
        if self.version == "v2.1":
            kept = {name: {key: own[key] for key in _V2_STATS} for name, own in stats.items()}
            self._line("meta/episodes.jsonl", row)
            self._line("meta/episodes_stats.jsonl", {"episode_index": self.episodes, "stats": kept})
        else:
            self._add_row(row, place, stats)
        self.episodes, self.frames = self.episodes + 1, self.frames + length

    def finish(self, features: dict[str, Any], stats: dict[str, Any]) -> None:
        import pyarrow

        info = {
            "codebase_version": self.version,
            "robot_type": self._plan.family,
            "total_episodes": self.episodes,
            "total_frames": self.frames,
            "total_tasks": len(self._tasks),
            "chunks_size": CHUNK_FILES,
            "fps": self._plan.fps,
            "splits": {"train": f"0:{self.episodes}"},
            **dict(zip(("data_path", "video_path"), PATHS[self.version], strict=True)),
        }
        if self.version == "v2.1":
            info["total_videos"] = self.episodes * len(self._plan.cameras)
            info["total_chunks"] = -(-self.episodes // CHUNK_FILES)
            for text, number in self._tasks.items():
                self._line("meta/tasks.jsonl", {"task_index": number, "task": text})
        else:
            info |= {"data_files_size_in_mb": 100, "video_files_size_in_mb": 200}
            self._flush()
            tasks = {"task_index": list(self._tasks.values()), "task": list(self._tasks)}
            table = pyarrow.table(tasks, metadata={"pandas": json.dumps(_TASKS_AS_PANDAS)})
            with lerobot_meta.parquet_writer(
                self._root / "meta/tasks.parquet", table.schema
            ) as file:
                file.write_table(table)
        (self._root / "meta/stats.json").write_text(json.dumps(stats))
        (self._root / lerobot_meta.INFO).write_text(
            json.dumps(info | {"features": features}, indent=2)
        )
        (self._root / "README.md").write_text(
            f"{self.episodes} episodes, exported by egoverse. Licences: "
            f"{'; '.join(sorted(self._licences))}.\n"
            f"{lerobot_meta.OURS} gives each episode's origin, licence and calibration.\n",
            encoding="utf-8",
        )

    def _add_row(
        self, row: dict[str, Any], place: tuple[int, int, int], stats: dict[str, Any]
    ) -> None:
        chunk, file, before = place
        row |= {"data/chunk_index": chunk, "data/file_index": file}
        row |= {"dataset_from_index": self.frames, "dataset_to_index": self.frames + row["length"]}
        where = {
            "chunk_index": chunk,
            "file_index": file,
            "from_timestamp": before / self._plan.fps,
            "to_timestamp": (before + row["length"]) / self._plan.fps,
        }
        for camera in self._plan.cameras:
            row |= {f"videos/{IMAGES}{camera}/{key}": value for key, value in where.items()}
        row |= {f"stats/{name}/{key}": v for name, own in stats.items() for key, v in own.items()}
        self._rows.append(row | {"meta/episodes/chunk_index": 0, "meta/episodes/file_index": 0})
        if len(self._rows) == _ROWS_PER_GROUP:
            self._flush()

    def _flush(self) -> None:
        import pyarrow

        if self._rows:
            rows, self._rows = pyarrow.Table.from_pylist(self._rows), []
            if self._table is None:
                path = self._root / "meta/episodes/chunk-000/file-000.parquet"
                self._table = self.enter_context(lerobot_meta.parquet_writer(path, rows.schema))
            self._table.write_table(rows)

    def _line(self, name: str, value: dict[str, Any]) -> None:
        if name not in self._files:
            self._files[name] = self.enter_context((self._root / name).open("w", encoding="utf-8"))
        self._files[name].write(json.dumps(value) + "\n")
