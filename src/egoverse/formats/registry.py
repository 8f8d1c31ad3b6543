"""The registered sources: finding recordings on disk, and converting them."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, cast

from egoverse.episode import Metadata, is_episode, open_episode
from egoverse.episode.video_read import SUFFIXES as VIDEO_SUFFIXES
from egoverse.errors import DataError, EgoVerseError, MissingExtraError, check_choice
from egoverse.formats.mapping import MAPPING_FILE, read_mapping
from egoverse.formats.source import Recording, Source, Unreadable, Waiting, counted
from egoverse.paths import exists, is_dir, is_file, user_path

BUILT_IN = ("egodex", "aria", "robot_hdf5", "lerobot", "tracked_video", "stereo_rig", "phone_video")
"""Modules of this package. The first to claim a path has it."""
_BARE_VIDEO = "phone_video"
"""Is asked only at the end of a search, about the videos that belong to nothing else."""
ENTRY_POINTS = "egoverse.sources"
ZARR = "zarr"

Found = Recording | Unreadable

log = logging.getLogger(__name__)


@cache
def sources() -> dict[str, Source]:
    """Each source by name: those of other packages' entry points, then ours."""
    modules = [entry.load() for entry in entry_points(group=ENTRY_POINTS)]
    modules += [import_module(f"egoverse.formats.{name}") for name in BUILT_IN]
    return {module.NAME: cast(Source, module) for module in modules}


def get_source(name: str) -> Source:
    check_choice("format", name, sources())
    return sources()[name]


def convert(recording: Recording, out: Path, metadata: Metadata | None = None) -> None:
    """Write the episode at `out`, and its preview beside it. Bad input is an `EgoVerseError`."""
    if lost := [name for name in recording.files if not is_file(recording.root / name)]:
        raise DataError(f"the recording lacks its file {lost[0]}")
    get_source(recording.format).convert(recording, Path(out), metadata or recording.metadata)


def waits_for(recording: Recording) -> str:
    """The outside step, such as `aria_mps`, that must run before conversion; usually none.

    Only the recording's fields are read, so its files need not be at hand.
    """
    ask = getattr(sources().get(recording.format), "waits_for", None)
    return ask(recording) if ask else ""


def run_step(batch: Sequence[Recording]) -> list[Recording | Waiting | Unreadable]:
    """Run the one step that a batch waits for. Each `root` must be a copy that may be written to.

    The result has an entry for each: the recording with its new files, or why not.
    """
    return cast(Any, get_source(batch[0].format)).run_step(batch) if batch else []


def discover(
    paths: Iterable[str | os.PathLike[str]], mapping: str | os.PathLike[str] | None = None
) -> Iterator[Found]:
    """Every recording at or below `paths`, once, in order. `mapping` names a mapping file."""
    walk = _Walk(None if mapping is None else read_mapping(user_path(mapping), sources()))
    told = {""}
    for found in counted(walk.search(paths), None, "recording"):
        if isinstance(found, Recording) and found.assumed not in told:
            told.add(found.assumed)
            log.warning("%s, and any like it: %s", found.path.name, found.assumed)
        yield found


def mapping_for(folder: Path) -> Mapping[str, Any]:
    """The mapping file in or above a folder; empty if there is none."""
    return _Walk(None).mapping(folder)


class _Walk:
    def __init__(self, given: Mapping[str, Any] | None) -> None:
        self._given = given
        self._mappings: dict[Path, Mapping[str, Any]] = {}
        self._claimed: set[Path] = set()
        self._visited: set[str] = set()
        self._videos: list[Path] = []
        self._stems: dict[Path, dict[str, list[Path]]] = {}
        self.hits = 0

    def search(self, paths: Iterable[str | os.PathLike[str]]) -> Iterator[Found]:
        for name in paths:
            path = Path(os.path.abspath(user_path(name)))  # noqa: PTH100
            try:
                reason = "" if exists(path) else "no such file or folder"
            except OSError as error:
                reason = str(error)
            if reason:
                yield Unreadable(path, reason)
                continue
            before = self.hits
            yield from self.visit(path)
            if self.hits == before:
                yield from self.owner_of(path)
        yield from self.bare_videos()

    def bare_videos(self) -> Iterator[Found]:
        """A video named after a recording or episode, as x.mp4 or x_video.mp4, is its preview."""
        owned = {path.with_suffix("") for path in self._claimed}
        for video in self._videos:
            words = video.stem.split("_")
            stems = {video.parent / "_".join(words[: n + 1]) for n in range(len(words))}
            if video not in self._claimed and not owned & stems:
                yield from self._claim(video, self._bare_video(video))

    def _bare_video(self, video: Path) -> list[Found]:
        episodes = (video.with_suffix(".zarr"), video.with_suffix(""))
        datasets = (folder for folder in video.parents if is_file(folder / "meta/info.json"))
        if owner := next(filter(is_episode, episodes), None) or next(datasets, None):
            return [Unreadable(video, f"it belongs to {owner}; name that instead")]
        try:
            options = self.mapping(video.parent)
            own = options if options.get("format") == _BARE_VIDEO else {}
            return list(sources()[_BARE_VIDEO].find(video, own))
        except Exception as error:  # noqa: BLE001
            return [_unreadable(video, error)]

    def visit(self, path: Path) -> Iterator[Found]:
        if path in self._claimed:
            self.hits += 1
            return
        try:
            yield from self._claim(path, self._ask(path))
            if path not in self._claimed and is_dir(path):
                yield from self._descend(path)
            elif path not in self._claimed and path.suffix.lower() in VIDEO_SUFFIXES:
                self._videos.append(path)
        except Exception as error:  # noqa: BLE001
            yield from self._claim(path, [_unreadable(path, error)])

    def owner_of(self, path: Path) -> Iterator[Found]:
        """For a named file that is no main file, such as an EgoDex video: its recording."""
        if is_file(path):
            for main in (*self._namesakes(path), path.parent):
                try:
                    found = [item for item in self._ask(main) if path in _members(item)]
                except Exception as error:  # noqa: BLE001
                    found = [_unreadable(main, error)]
                if found:
                    yield from () if main in self._claimed else self._claim(main, found)
                    return
        reason = f"it holds no recording of a known format ({', '.join((*sources(), ZARR))})"
        if not any(video.is_relative_to(path) for video in reversed(self._videos)):
            yield from self._claim(path, [Unreadable(path, reason)])

    def _namesakes(self, path: Path) -> list[Path]:
        """Each folder is listed once, as a shell's `*` may name thousands of its files."""
        if path.parent not in self._stems:
            stems = self._stems[path.parent] = {}
            for other in sorted(path.parent.iterdir()):
                stems.setdefault(other.stem, []).append(other)
        return self._stems[path.parent].get(path.stem, [])

    def _descend(self, folder: Path) -> Iterator[Found]:
        real = os.path.realpath(folder)
        if real in self._visited:  # named twice, or a loop of links
            self.hits += not folder.is_symlink()
            return
        self._visited.add(real)
        for child in sorted(folder.iterdir()):
            if not child.name.startswith("."):
                yield from self.visit(child)

    def _claim(self, path: Path, found: Iterable[Found]) -> Iterator[Found]:
        for item in found:
            self.hits += 1
            self._claimed.add(path)
            if isinstance(item, Recording) and item.format != ZARR:
                self._claimed.update(_members(item))
            yield item

    def _ask(self, path: Path) -> Iterator[Found]:
        folder = is_dir(path)
        if folder and is_episode(path):
            yield _stored_episode(path)
            return
        options = self.mapping(path if folder else path.parent)
        named = options.get("format")
        asked = (name for name in sources() if name != _BARE_VIDEO)
        for name in sorted(asked, key=lambda name: name != named):
            found = sources()[name].find(path, options if name == named else {})
            if first := next(found, None):
                yield first
                yield from found
                return

    def mapping(self, folder: Path) -> Mapping[str, Any]:
        if self._given is not None:
            return self._given
        if folder not in self._mappings:
            if is_file(folder / MAPPING_FILE):
                self._mappings[folder] = read_mapping(folder / MAPPING_FILE, sources())
            else:
                self._mappings[folder] = self.mapping(folder.parent) if folder.name else {}
        return self._mappings[folder]


def _unreadable(path: Path, error: Exception) -> Unreadable:
    """One recording must not stop the search, whatever a library makes of it."""
    if isinstance(error, EgoVerseError | OSError):
        return Unreadable(path, str(error), isinstance(error, MissingExtraError))
    log.debug("unexpected fault", exc_info=error)
    return Unreadable(path, f"unexpected {type(error).__name__}: {error}")


def _members(item: Found) -> list[Path]:
    return [item.root / name for name in item.files] if isinstance(item, Recording) else []


def _stored_episode(path: Path) -> Recording:
    episode = open_episode(path)
    files = (file.relative_to(path).as_posix() for file in path.rglob("*") if is_file(file))
    rest = sorted(name for name in files if name != "zarr.json" and "/." not in f"/{name}")
    return Recording(
        ZARR,
        path,
        ("zarr.json", *rest),
        embodiment=episode.embodiment.name,
        metadata=episode.metadata,
    )
