"""Episodes as Rerun recordings: pictures, the camera, hands or tools, curves and language."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from egoverse.embodiments import hand
from egoverse.episode import Episode, keys
from egoverse.episode.activity import tracked_sides
from egoverse.episode.jpeg_tags import strip_tags
from egoverse.episode.names import encodable
from egoverse.episode.new_folder import new_folder
from egoverse.episode.overlay import SIDE_COLOURS
from egoverse.episode.split import extrinsics
from egoverse.errors import UsageError
from egoverse.extras import needs_extra
from egoverse.geometry import poses
from egoverse.progress import progress

with needs_extra("rerun"):
    import rerun as rr

_CAMERA = "world/camera"
_AXIS_M = 0.05
_BLOCK_FRAMES = 250


class _Rows(NamedTuple):
    """What one entity shows at some frames."""

    path: str
    frames: np.ndarray
    columns: Any


def export_rerun(episodes: Iterable[Episode], out: str | Path) -> None:
    """Write `<id>.rrd` for each episode into the new folder `out`. Masked values are not drawn."""
    with new_folder(out) as draft, progress(None, "Exporting", unit="frame") as bar:
        if encodable(str(draft)) != str(draft):
            raise UsageError(f"Rerun cannot write to {out}, whose path is not UTF-8")
        for episode in episodes:
            with rr.RecordingStream("egoverse", recording_id=encodable(episode.id)) as stream:
                stream.save(draft / f"{encodable(episode.id)}.rrd")
                _log_constants(stream, episode)
                _send(stream, episode, _annotations(episode))
                for start in range(0, len(episode), _BLOCK_FRAMES):
                    frames = np.arange(start, min(start + _BLOCK_FRAMES, len(episode)))
                    _send(stream, episode, _scene(episode, frames))
                    _send(stream, episode, _panels(episode, frames))
                    stream.flush()  # or the queue to the file grows with the episode
                    bar.update(len(frames))


def _send(stream: Any, episode: Episode, parts: Iterable[_Rows]) -> None:
    for path, frames, columns in parts:
        clocks = [
            rr.TimeColumn("frame", sequence=frames),
            rr.TimeColumn("time", duration=episode.times_s[frames]),
        ]
        stream.send_columns(path, clocks, columns, strict=True)


def _log_constants(stream: Any, episode: Episode) -> None:
    if (K := episode.intrinsics()) is not None:
        size = episode.image_size()
        lens = rr.Pinhole(image_from_camera=K, resolution=size, image_plane_distance=0.1)
        stream.log(f"{_CAMERA}/image", lens, static=True)
    for side in tracked_sides(episode):
        stream.log(f"world/{side}/pose", rr.Arrows3D.from_fields(colors=np.eye(3)), static=True)
        if f"{side}.obs_keypoints" in episode:
            style = rr.LineStrips3D.from_fields(colors=SIDE_COLOURS[side], radii=0.002)
            stream.log(f"world/{side}/hand", style, static=True)


def _masked(path: str, frames: np.ndarray, valid: np.ndarray, make: Any) -> Iterator[_Rows]:
    """`make` gives the columns of the frames that are valid. The others clear the entity."""
    if valid.any():
        yield _Rows(path, frames[valid], make(frames[valid]))
    if len(lost := frames[~valid]):
        yield _Rows(path, lost, rr.Clear.columns(is_recursive=[False] * len(lost)))


def _scene(episode: Episode, frames: np.ndarray) -> Iterator[_Rows]:
    """Arms with bases of their own meet in the fixed camera's frame."""
    fixed = {} if keys.HEAD in episode else extrinsics(episode)
    if keys.HEAD in episode:
        head = episode[keys.HEAD][frames]
        xyzw = np.roll(head[:, 3:], -1, axis=1)
        yield _Rows(
            _CAMERA, frames, rr.Transform3D.columns(translation=head[:, :3], quaternion=xyzw)
        )
    for side in tracked_sides(episode):
        yield from _axes(episode, side, frames, np.linalg.inv(fixed.get(side, np.eye(4))))
        if f"{side}.obs_keypoints" in episode:
            yield from _bones(episode, side, frames)


def _axes(
    episode: Episode, side: str, frames: np.ndarray, T_world_base: np.ndarray
) -> Iterator[_Rows]:
    values, valid = episode.signal(f"{side}.obs_ee_pose")

    def make(shown: np.ndarray) -> Any:
        T = T_world_base @ poses.to_matrix(values[shown])
        origins, vectors = T[:, :3, 3].repeat(3, axis=0), T[:, :3, :3].mT.reshape(-1, 3) * _AXIS_M
        return rr.Arrows3D.columns(origins=origins, vectors=vectors).partition([3] * len(shown))

    return _masked(f"world/{side}/pose", frames, valid[frames], make)


def _bones(episode: Episode, side: str, frames: np.ndarray) -> Iterator[_Rows]:
    (points, seen), ends = episode.keypoints(side), np.array(hand.BONES)

    def make(shown: np.ndarray) -> Any:
        whole = seen[shown][:, ends].all(axis=2)
        strips = rr.LineStrips3D.columns(strips=points[shown][:, ends][whole])
        return strips.partition(whole.sum(axis=1))

    some = seen[frames][:, ends].all(axis=2).any(axis=1)
    return _masked(f"world/{side}/hand", frames, some, make)


def _panels(episode: Episode, frames: np.ndarray) -> Iterator[_Rows]:
    for camera in episode.cameras:
        jpegs = [strip_tags(episode.jpeg(frame, camera)) for frame in frames.tolist()]
        own = f"cameras/{rr.escape_entity_path_part(camera)}"
        images = rr.EncodedImage.columns(blob=jpegs, media_type=["image/jpeg"] * len(jpegs))
        yield _Rows(f"{_CAMERA}/image" if camera == keys.FRONT else own, frames, images)
    for key in episode.keys:
        if key.endswith(("_gripper", "_joints")):
            yield from _curves(episode, key, frames)


def _curves(episode: Episode, key: str, frames: np.ndarray) -> Iterator[_Rows]:
    values, valid = episode.signal(key)

    def make(shown: np.ndarray) -> Any:
        scalars = rr.Scalars.columns(scalars=values[shown].astype(np.float64).ravel())
        return scalars.partition([values[0].size] * len(shown))

    return _masked(f"signals/{rr.escape_entity_path_part(key)}", frames, valid[frames], make)


def _annotations(episode: Episode) -> Iterator[_Rows]:
    if spans := episode.annotations:
        starts, ends = np.array([(span.start, span.end) for span in spans]).T
        edges = np.setdiff1d([starts, ends], len(episode))
        shown = (np.flatnonzero((starts <= edge) & (edge < ends)) for edge in edges)
        texts = [encodable("\n".join(spans[n].text for n in active)) for active in shown]
        if texts:
            yield _Rows("annotations", edges, rr.TextDocument.columns(text=texts))
