"""The `meta` folder of a LeRobot dataset, v2.0 to v3.0."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from egoverse.episode.attributes import check_version
from egoverse.episode.files import LocalFiles
from egoverse.episode.json_text import parse_json
from egoverse.episode.zarr_read import MAX_ROWS
from egoverse.errors import DataError, EgoVerseError
from egoverse.extras import needs_extra
from egoverse.formats.source import MAX_ROW_VALUES
from egoverse.paths import is_file

STATE, ACTION = "observation.state", "action"
INFO = "meta/info.json"
OURS = "meta/egoverse.jsonl"
"""What our exports add: a line for each episode, with its metadata, calibration and spans."""
OURS_VERSION = 1

_FIELD = re.compile(r"\{(\w+)(?::0(\d)d)?\}")


@dataclass(frozen=True)
class Listed:
    """One episode, as the metadata lists it."""

    index: int
    length: int
    tasks: dict[int, str]
    data: str
    videos: dict[str, tuple[str, float]]
    """By feature: its file, and where the episode starts in that file."""


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turns the faults of a malformed file into a message about it."""
    try:
        yield
    except EgoVerseError:
        raise
    except FileNotFoundError as error:
        raise DataError(
            f"{what} lacks the file {Path(error.filename or str(error)).name}"
        ) from None
    except KeyError as error:
        raise DataError(f"{what} lacks the field {error}") from None
    except (
        ValueError,
        TypeError,
        AttributeError,
        IndexError,
        ArithmeticError,
        OSError,
        NotImplementedError,
    ) as error:
        if getattr(error, "errno", None):
            raise
        raise DataError(f"{what} is damaged: {error!s:.300}") from None


def parquet() -> Any:
    with needs_extra("lerobot"):
        import pyarrow.parquet
    return pyarrow.parquet


@contextmanager
def open_parquet(root: Path, name: str) -> Iterator[Any]:
    """Files are opened for pyarrow, which takes only the names that are UTF-8."""
    with reading(name), (root / name).open("rb") as file:
        yield parquet().ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)


@contextmanager
def parquet_writer(path: Path, schema: Any) -> Iterator[Any]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, parquet().ParquetWriter(file, schema) as writer:
        yield writer


def check_size(table: Any, name: str, groups: Iterable[int], columns: Collection[str]) -> None:
    """A few bytes can stand for any number of equal values."""
    for group in map(table.metadata.row_group, groups):
        for column in map(group.column, range(group.num_columns)):
            if column.num_values > MAX_ROW_VALUES * group.num_rows and any(
                f"{column.path_in_schema}.".startswith(f"{wanted}.") for wanted in columns
            ):
                raise DataError(f"the rows of {column.path_in_schema} in {name} are too large")


def _parquet_rows(root: Path, name: str) -> Iterator[dict[str, Any]]:
    with open_parquet(root, name) as table:
        if table.metadata.num_rows > MAX_ROWS:
            raise DataError(f"{name} has over {MAX_ROWS:,} rows")
        names = [name for name in table.schema_arrow.names if not name.startswith("stats/")]
        check_size(table, name, range(table.num_row_groups), names)
        for batch in table.iter_batches(1000, columns=names, use_threads=False):
            yield from batch.to_pylist()


def _json_lines(root: Path, name: str) -> Iterator[dict[str, Any]]:
    with reading(name), (root / name).open("rb") as file:
        yield from (parse_json(line) for line in file if line.strip())


def read_notes(root: Path) -> dict[int, dict[str, Any]] | None:
    """By episode; None if the dataset is not an export of ours."""
    if not is_file(root / OURS):
        return None
    notes = {}
    for note in _json_lines(root, OURS):
        try:
            check_version(note["format"], OURS_VERSION)
        except DataError as error:
            raise DataError(f"{OURS}: {error}") from None
        notes[note["episode_index"]] = note
    return notes


def read_info(root: Path) -> dict[str, Any] | None:
    """None if the folder is not a LeRobot dataset."""
    if not is_file(root / INFO):
        return None
    with reading(INFO):
        info = parse_json(LocalFiles(str(root)).read(INFO))
        if not isinstance(info, dict) or "codebase_version" not in info:
            return None
    if info["codebase_version"] not in ("v2.0", "v2.1", "v3.0"):
        raise DataError(f"it is LeRobot {info['codebase_version']}; v2.0 to v3.0 can be read")
    return info


def list_episodes(root: Path, info: dict[str, Any], videos: list[str]) -> Iterator[Listed]:
    if info["codebase_version"] == "v3.0":
        return _list_v3(root, info, videos)
    return _list_v2(root, info, videos)


def _list_v2(root: Path, info: dict[str, Any], videos: list[str]) -> Iterator[Listed]:
    tasks = _task_numbers(_json_lines(root, "meta/tasks.jsonl"), info)
    for row in _json_lines(root, "meta/episodes.jsonl"):
        index = int(row["episode_index"])
        place = {"episode_index": index, "episode_chunk": index // max(info["chunks_size"], 1)}
        files = {key: (fill(info["video_path"], video_key=key, **place), 0.0) for key in videos}
        yield Listed(
            index, row["length"], _own(row, tasks), fill(info["data_path"], **place), files
        )


def _list_v3(root: Path, info: dict[str, Any], videos: list[str]) -> Iterator[Listed]:
    tasks = _task_numbers(_parquet_rows(root, "meta/tasks.parquet"), info)
    for path in sorted((root / "meta/episodes").glob("*/[!.]*.parquet")):
        for row in _parquet_rows(root, path.relative_to(root).as_posix()):

            def located(template: str, prefix: str, row: dict[str, Any] = row, **more: str) -> str:
                place = {name: row[f"{prefix}/{name}"] for name in ("chunk_index", "file_index")}
                return fill(info[template], **place, **more)

            files = {
                key: (
                    located("video_path", f"videos/{key}", video_key=key),
                    float(row[f"videos/{key}/from_timestamp"]),
                )
                for key in videos
            }
            data = located("data_path", "data")
            yield Listed(int(row["episode_index"]), row["length"], _own(row, tasks), data, files)


def _task_numbers(rows: Iterable[dict[str, Any]], info: dict[str, Any]) -> dict[str, list[int]]:
    """A merged dataset can list one text under several numbers."""
    numbers: dict[str, list[int]] = {}
    for row in rows:
        text = row["task"] if "task" in row else row["__index_level_0__"]
        numbers.setdefault(text, []).append(row["task_index"])
    if (count := sum(map(len, numbers.values()))) < (info.get("total_tasks") or 0):
        raise DataError(f"it counts {info['total_tasks']} tasks, but meta/tasks lists {count}")
    return numbers


def _own(row: dict[str, Any], tasks: dict[str, list[int]]) -> dict[int, str]:
    return {number: text for text in row.get("tasks") or () for number in tasks.get(text, ())}


def fill(template: str, **values: object) -> str:
    """A path from one of the dataset's templates. It may not leave the dataset's folder."""
    path = PurePosixPath(_FIELD.sub(lambda m: str(values[m[1]]).zfill(int(m[2] or 0)), template))
    if path.is_absolute() or ".." in path.parts:
        raise DataError(f"{INFO} points outside the dataset, at {path}")
    return str(path)
