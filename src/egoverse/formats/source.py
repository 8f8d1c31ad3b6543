"""What the pipeline asks of each outside format."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from multiprocessing import parent_process
from pathlib import Path
from typing import Any, Protocol

from egoverse.episode import Metadata
from egoverse.progress import progress

MAX_ROW_VALUES = 10_000
"""In one frame of one signal."""


@dataclass(frozen=True)
class Recording:
    """The raw files of one episode.

    The pipeline stores `files`, and may convert a copy of them under another `root`, on another
    machine: `format`, `files`, `part` and `options` must be all that a source needs.
    """

    format: str
    """The name of its `Source`."""
    root: Path
    files: tuple[str, ...]
    """Relative to `root`, with forward slashes; the main file first."""
    part: str = ""
    """Which episode, where the files hold several."""
    recorded_at: datetime | None = None
    """When it was recorded, if its content or name says so. Never a file's own time."""
    embodiment: str = ""
    """If it is known before conversion."""
    metadata: Metadata = field(default_factory=Metadata)
    """What the recording says about itself."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The content of its mapping file, as JSON values."""
    assumed: str = ""
    """What its source takes for granted and the files do not say. The user is told once."""

    @property
    def path(self) -> Path:
        """The main file."""
        return self.root / self.files[0]

    @property
    def identity_files(self) -> tuple[str, ...]:
        """The files that, with `part`, say which recording this is. MPS output may come later."""
        return self.files[:1] if self.format == "aria" else self.files


@dataclass(frozen=True)
class Unreadable:
    """Something of a known format that cannot be taken, such as a table without its video."""

    path: Path
    reason: str
    lacks_extra: bool = False
    """Whether the fault is this installation's, so that another may read it."""


@dataclass(frozen=True)
class Waiting:
    """A recording whose outside step has not finished, and may on a later try."""

    reason: str


class Source(Protocol):
    """An outside format. A module with these names is one.

    A source that needs an outside step also defines `waits_for` and `run_step`, as `aria` does.
    """

    NAME: str
    VERSION: int
    """Raised when the converter's output improves, so that old episodes can be redone."""

    def find(self, path: Path, options: Mapping[str, Any]) -> Iterator[Recording | Unreadable]:
        """The recordings that this one file or folder is the main entry of; usually none.

        `options` is the mapping file that applies to it, or empty. A `DataError` says that the
        path is of this format but cannot be taken.
        """

    def convert(self, recording: Recording, out: Path, metadata: Metadata) -> None:
        """Write the episode and its preview, atomically. Bad input is a `DataError`."""


def counted(items: Iterable[Any], total: int | None, unit: str = "frame") -> Iterable[Any]:
    """With a progress bar, except in a pool's processes, whose bars would overwrite each other."""
    return (
        items if parent_process() else progress(items, f"{unit.title()}s", total=total, unit=unit)
    )


def time_in_name(path: Path) -> datetime | None:
    """The published uploader names each file by its time, in milliseconds since 1970."""
    if not re.fullmatch(r"[12][0-9]{12}", path.stem):
        return None
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=int(path.stem))
