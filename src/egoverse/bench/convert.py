"""Each converter's CPU time against the bare library calls that it needs, and its memory."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import av
import cv2
import h5py
import numpy as np
import simplejpeg
from av.video.reformatter import VideoReformatter

from egoverse import formats
from egoverse.bench.footage import store_footage
from egoverse.bench.measure import Figure, cpu_seconds, peak_bytes
from egoverse.bench.recordings import FPS, Maker
from egoverse.episode import keys, open_episode, pictures, video_read
from egoverse.episode.video_write import write_video
from egoverse.errors import UsageError
from egoverse.formats import Recording, aria_vrs
from egoverse.progress import progress

_FRAMES, _ROUNDS = 300, 2
_SMALL_WH = (32, 24)

Stream = tuple[Iterable[np.ndarray], bool]
"""Decoded pictures at the stored size, and whether they must be encoded as JPEGs."""


def run(paths: Sequence[Path], minutes: int) -> Iterator[Figure]:
    real: dict[str, list[Recording]] = {}
    for found in formats.discover(paths):
        if isinstance(found, Recording) and found.format in _BARE and not formats.waits_for(found):
            real.setdefault(found.format, []).append(found)
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        episode = open_episode(store_footage(paths[:1], scratch / "footage")[0])
        if not all(f"{side}.obs_keypoints" in episode for side in episode.embodiment.sides):
            raise UsageError("the first recording must have both hands' keypoints")
        for name, recordings in real.items():
            yield _ratio(f"{name}, as given", recordings[:5], scratch)
        footage = [episode.image(frame) for frame in range(min(len(episode), _FRAMES))]
        for name, make in Maker(episode, footage, _FRAMES).layouts.items():
            yield _ratio(f"{name}, made at 640 x 480", [_made(make, scratch)], scratch)
        small = [cv2.resize(rgb, _SMALL_WH, interpolation=cv2.INTER_AREA) for rgb in footage]
        short, long = (Maker(episode, small, n * 60 * FPS).layouts for n in (1, minutes))
        for name in progress(short if minutes else (), "Measuring memory"):
            before, after = (_peak_mb(_made(makers[name], scratch)) for makers in (short, long))
            yield Figure(f"{name}, {minutes} minutes", after, "MB", f"{before:.0f} MB for 1 minute")


def _made(make: Callable[[Path], None], scratch: Path) -> Recording:
    folder = Path(mkdtemp(dir=scratch))
    make(folder)
    return next(found for found in formats.discover([folder]) if isinstance(found, Recording))


def _ratio(name: str, recordings: Sequence[Recording], scratch: Path) -> Figure:
    """The faster of two rounds, each side in turn, so that both meet the same load."""
    out, ours, bare, frames = scratch / "out", 0.0, 0.0, 0
    for recording in progress(recordings, name):
        rounds = []
        for _ in range(_ROUNDS):
            rounds.append(_both(recording, out))
            count = len(open_episode(out / "episode.zarr"))
            shutil.rmtree(out)
        best = np.min(rounds, axis=0)
        ours, bare, frames = ours + best[0], bare + best[1], frames + count
    note = f"{frames / ours:,.0f} frames a CPU-second over {frames} frames"
    return Figure(name, ours / bare, "times bare", note)


def _both(recording: Recording, out: Path) -> tuple[float, float]:
    ours = cpu_seconds(lambda: formats.convert(recording, out / "episode.zarr"))
    return ours, cpu_seconds(lambda: _bare(recording, out / "bare.mp4"))


def _bare(recording: Recording, preview: Path) -> None:
    """Decode and resize each camera, encode what is no JPEG yet, and encode the preview."""
    with write_video(preview, FPS) as show:
        for camera, (frames, encode) in enumerate(_BARE[recording.format](recording)):
            for rgb in frames:
                if encode:
                    simplejpeg.encode_jpeg(rgb, pictures.JPEG_QUALITY, "RGB", "444")
                if not camera:
                    show(rgb)


def _videos(recording: Recording) -> Iterator[Stream]:
    def decode(path: Path) -> Iterator[np.ndarray]:
        scaler = VideoReformatter()
        with av.open(str(path)) as container:
            container.streams.video[0].codec_context.thread_count = 1
            for frame in container.decode(video=0):
                size = video_read.stored_size((frame.width, frame.height))
                rgb = scaler.reformat(frame, *size, "rgb24", interpolation="AREA", threads=1)
                yield np.ascontiguousarray(rgb.to_ndarray())

    paths = (recording.root / name for name in recording.files)
    return ((decode(path), True) for path in paths if path.suffix.lower() in video_read.SUFFIXES)


def _hdf5(recording: Recording) -> Iterator[Stream]:
    cameras = recording.options["cameras"]
    with h5py.File(recording.path) as file:
        for name in sorted(cameras, key=lambda camera: camera != keys.FRONT):
            rows = file[cameras[name]]
            if rows.ndim > 2:
                yield rows, True
            elif name == keys.FRONT:
                yield map(simplejpeg.decode_jpeg, rows), False


def _vrs(recording: Recording) -> Iterator[Stream]:
    """Any table of pixels costs the same to follow, so the lens's own is not computed."""
    xs, ys = np.meshgrid(*(np.arange(n, dtype=np.float32) * 2.1 for n in aria_vrs.SIZE_WH))
    raws = aria_vrs.Vrs(recording.path).raw_pictures()
    yield (cv2.remap(raw, xs, ys, cv2.INTER_LINEAR) for raw in raws), True


_BARE: dict[str, Callable[[Recording], Iterator[Stream]]] = {
    **dict.fromkeys(("egodex", "tracked_video", "lerobot"), _videos),
    "robot_hdf5": _hdf5,
    "aria": _vrs,
}


def _peak_mb(recording: Recording) -> float:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        peak = process.submit(_convert_alone, recording).result()
    shutil.rmtree(recording.root)
    return peak / 1e6


def _convert_alone(recording: Recording) -> int:
    formats.convert(recording, recording.root / "out.zarr")
    return peak_bytes()
