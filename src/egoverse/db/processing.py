"""One job: convert, validate, make the preview, store. It runs on any machine, with no catalog."""

import errno
import json
import logging
import math
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from egoverse import formats, settings
from egoverse.db import bundles, heads, manifest, previews, respan, rows
from egoverse.db.bundles import Bundle, RawFile
from egoverse.db.faults import UnavailableError
from egoverse.db.manifest import EPISODES, Manifest
from egoverse.db.scratch import scratch
from egoverse.db.store import Store
from egoverse.embodiments import Embodiment
from egoverse.episode import (
    Episode,
    LocalFiles,
    Metadata,
    write_preview,
)
from egoverse.episode.quality import assess
from egoverse.episode.video_read import copy_pictures
from egoverse.errors import DataError, EgoVerseError, MissingExtraError
from egoverse.paths import exists

log = logging.getLogger(__name__)

UNRECOGNISED = "unrecognised"
"""The format of an upload that no source could read when it arrived."""
_SHARED_BYTES = 8 << 30
_FATAL_CHECKS = ("format", "calibration")
_PERSONAL = ("operator", "user_id")


@dataclass(frozen=True)
class Job:
    episode_id: str
    bundle: Bundle
    store: Store
    workspace: Path | None = None
    """None: the cache folder of whichever machine runs it."""
    original: tuple[Path, str] | None = None
    """The uploader's own folder and the stamp of its files, which spare a download."""


@dataclass(frozen=True)
class Product:
    """A revision whose files are in the store, and which the catalog may now name."""

    columns: rows.Row
    """What follows from its files."""
    described: rows.Row
    """What it says about itself, for the columns that are still blank."""
    findings: list[dict[str, Any]]
    likeness: tuple[int, ...]
    rejection: str
    converter: int = 0
    takes_back: tuple[str, ...] = ()
    """The paths of earlier revisions that nobody may read once this one is there."""


@dataclass(frozen=True)
class Fault:
    message: str
    passing: bool
    crashed: bool = False
    converter: int = 0

    @classmethod
    def of(cls, error: Exception) -> "Fault":
        passing = isinstance(error, UnavailableError | MissingExtraError | OSError | MemoryError)
        full = os.strerror(errno.ENOSPC) in str(error)
        explained = isinstance(error, EgoVerseError | OSError)
        if not explained:
            log.debug("unexpected fault", exc_info=error)
        message = str(error) if explained else f"{type(error).__name__}: {error}"
        return cls(rows.clean(message)[:2000], passing or full)


def run_job(job: Job) -> Product | Fault:
    """The same function in this process, in a pool and on a Ray cluster."""
    version = 0
    try:
        if job.bundle.format not in (formats.ZARR, UNRECOGNISED):
            version = formats.get_source(job.bundle.format).VERSION
        with scratch(job.workspace or settings.cache_dir("scratch")) as folder:
            try:
                return replace(_process(job, folder), converter=version)
            except DataError as error:
                raise DataError(str(error).replace(f"{folder}/raw/", "")) from None
    except Exception as error:  # noqa: BLE001 - one recording must not stop the others
        return replace(Fault.of(error), converter=version)


def _process(job: Job, folder: Path) -> Product:
    bundle, out = job.bundle, folder / f"{job.episode_id}.zarr"
    names = [file.name for file in bundle.files]
    if bundle.format == formats.ZARR:
        stage(job.store, bundle, out)
    elif bundle.format == UNRECOGNISED:
        stage(job.store, bundle, folder / "raw")
        formats.convert(recognise(folder / "raw" / names[0]), out, bundle.metadata)
    elif job.original and manifest.stamp(job.original[0], names) == job.original[1]:
        formats.convert(bundle.recording(job.original[0]), out, bundle.metadata)
        if manifest.stamp(job.original[0], names) != job.original[1]:
            raise UnavailableError(f"{job.original[0] / names[0]} changed while it was read")
    else:
        stage(job.store, bundle, folder / "raw", folder.parent)
        formats.convert(bundle.recording(folder / "raw"), out, bundle.metadata)
    if bundle.spans is not None:
        converted = Episode(LocalFiles(str(out)), job.episode_id)
        respan.write_spans(converted, respan.in_frames(bundle.spans, converted), out)
    return publish(job.store, job.episode_id, out, Manifest.of(out), bundle.metadata, folder)


def recognise(main: Path) -> formats.Recording:
    found = next(formats.discover([main]))
    if isinstance(found, formats.Unreadable):
        raise (MissingExtraError if found.lacks_extra else DataError)(found.reason)
    return found


def stage(store: Store, bundle: Bundle, root: Path, workspace: Path | None = None) -> None:
    """Bring a bundle's files under `root`. With a `workspace`, they must not be written to."""
    for file in bundle.files:
        if bundle.part and workspace:
            (root / file.name).parent.mkdir(parents=True, exist_ok=True)
            (root / file.name).hardlink_to(_shared.fetch(store, bundle, file, workspace))
        else:
            bundles.download(store, bundle, file, root / file.name)


class _SharedFiles:
    """Hundreds of episodes may lie in one video, which a process should download once."""

    def __init__(self) -> None:
        self.stack = ExitStack()
        self._folders: dict[Path, Path] = {}
        self._sizes: dict[Path, int] = {}

    def fetch(self, store: Store, bundle: Bundle, file: RawFile, workspace: Path) -> Path:
        if workspace not in self._folders or not exists(self._folders[workspace]):
            self._folders[workspace] = self.stack.enter_context(scratch(workspace))
        path = self._folders[workspace] / file.sha256
        if self._sizes.pop(path, None) is None:
            while self._sizes and sum(self._sizes.values()) + file.size > _SHARED_BYTES:
                del self._sizes[oldest := next(iter(self._sizes))]
                oldest.unlink(missing_ok=True)
            bundles.download(store, bundle, file, path)
        self._sizes[path] = file.size
        return path


_shared = _SharedFiles()
forget_shared_files = _shared.stack.close


def publish(
    store: Store, episode_id: str, path: Path, files: Manifest, metadata: Metadata, folder: Path
) -> Product:
    """Validate the episode at `path`, and store it with a preview, which may go in `folder`."""
    episode = Episode(LocalFiles(str(path)), episode_id)
    described = rows.from_metadata(episode.metadata)
    episode.metadata = replace(episode.metadata, extra={**episode.metadata.extra, **metadata.extra})
    _check_embodiment(episode, metadata.extra.get("embodiment"))
    report = assess(episode)
    findings = report.findings
    errors = [finding for finding in findings if finding.severity == "error"]
    if fatal := [finding.message for finding in errors if finding.check in _FATAL_CHECKS]:
        raise DataError(f"episode {episode_id}: {'; '.join(fatal[:3])}")
    preview = make_preview(episode, path, folder)
    if any(episode.attrs.get(name) not in (None, "", metadata.operator) for name in _PERSONAL):
        path = _renamed(path, metadata.operator, folder / "renamed")
        files = Manifest({**files.files, "zarr.json": manifest.measure(path / "zarr.json")})
    files = replace(files, preview=manifest.measure(preview))
    columns = {
        **rows.from_content(episode),
        **put_episode(store, episode_id, path, preview, files),
        **{name: _finite(value) for name, value in asdict(report.figures).items()},
        "tags": [rows.clean(tag) for tag in report.tags],
        "segments": rows.segments(episode),
        "checksum": files.checksum,
        "size_bytes": files.size,
    }
    rejection = "; ".join(finding.message for finding in errors[:3])
    return Product(columns, described, list(map(asdict, findings)), report.fingerprint, rejection)


def quick_findings(episode: Episode) -> list[dict[str, Any]]:
    """For an episode that no worker has checked. No picture is decoded."""
    return [asdict(finding) for finding in assess(episode, pictures=False).findings]


def _finite(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _check_embodiment(episode: Episode, claimed: object) -> None:
    if claimed and Embodiment.parse(str(claimed)).family != episode.embodiment.family:
        raise DataError(f"it was described as {claimed}, but it holds {episode.embodiment.name}")


def make_preview(episode: Episode, path: Path, folder: Path) -> Path:
    """A video beside the episode may carry sound and a place, so only its pictures are taken."""
    preview = folder / "preview.mp4"
    for candidate in previews.beside(path):
        with suppress(DataError):
            copy_pictures(candidate, preview)
            return preview
    preview.unlink(missing_ok=True)
    write_preview(episode, preview)
    return preview


def _renamed(path: Path, operator: str, out: Path) -> Path:
    """Links to an episode's arrays, under attributes that give its demonstrator as `operator`."""
    out.mkdir()
    for child in path.iterdir():
        if child.name != "zarr.json":
            (out / child.name).symlink_to(child.absolute())
    group = json.loads((path / "zarr.json").read_bytes())
    group["attributes"] |= {name: operator for name in _PERSONAL if group["attributes"].get(name)}
    (out / "zarr.json").write_text(json.dumps(group, indent=2))
    return out


def revision_stem(episode_id: str, files: Manifest) -> str:
    """The place follows from the content, so two workers on one job never mix their files."""
    return f"{EPISODES}/{episode_id}/{files.digest}/{episode_id}"


def put_episode(
    store: Store, episode_id: str, path: Path, preview: Path, files: Manifest
) -> rows.Row:
    stem, listing = revision_stem(episode_id, files), files.dump()
    sources: dict[str, Path | bytes] = {f"{stem}.zarr/{name}": path / name for name in files.files}
    sources |= {f"{stem}.mp4": preview, manifest.manifest_key(stem): listing}
    if store.access:
        sources[heads.head_key(stem)] = heads.pack(path, files)
    with ThreadPoolExecutor(8 if store.access else 1) as pool:
        list(pool.map(store.put, sources, sources.values()))
    store.flush(sources)
    return {"zarr_processed_path": f"{stem}.zarr", "zarr_mp4_path": f"{stem}.mp4"}
