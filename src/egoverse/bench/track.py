"""The tracker's accuracy and speed, each beside a baseline measured in the same run."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from egoverse import formats
from egoverse.bench import takes, track_errors
from egoverse.bench.measure import Figure, cpu_seconds, wall_seconds
from egoverse.bench.track_errors import Motion
from egoverse.embodiments import SIDES
from egoverse.episode import Episode, keys, open_episode
from egoverse.episode.video_read import open_video
from egoverse.errors import UsageError
from egoverse.formats.tracked import track
from egoverse.geometry import cameras, poses
from egoverse.tracking.detector import MediaPipeHands, Reading
from egoverse.tracking.following import Follower
from egoverse.tracking.footage import Footage
from egoverse.tracking.optics import Optics
from egoverse.tracking.views import View

_VISIBLE_SHARE = 0.9
_MEASURES = {
    "found": ("visible hands found, on the right side", 100, "%"),
    "keypoints": ("keypoint error in the camera frame", 1e3, "mm"),
    "scaled": ("the same, given the best scale for each clip", 1e3, "mm"),
    "aligned": ("error after aligning each hand", 1e3, "mm"),
    "displacement": ("error of 1 s palm displacement", 1e3, "mm"),
    "turn": ("head rotation error over 1 s", 1, "degrees"),
}


def run(egodex: Sequence[Path], odometry: Path | None, focal_px: float) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        if egodex:
            yield from _egodex(egodex, Path(scratch))
        if odometry:
            yield from _odometry(odometry, focal_px, Path(scratch))
        yield from _stereo(Path(scratch))


def read_motion(episode: Episode) -> Motion:
    def read(key: str, *shape: int) -> np.ndarray:
        values, valid = episode.signal(key)
        return np.where(valid[..., None], values.reshape(len(values), *shape), np.nan)

    head = read(keys.HEAD, 7)
    hands = [track_errors.in_camera(head, read(f"{side}.obs_keypoints", 21, 3)) for side in SIDES]
    return Motion(head, np.stack(hands))


def _egodex(paths: Sequence[Path], scratch: Path) -> Iterator[Figure]:
    clips = [
        r
        for r in formats.discover(paths)
        if isinstance(r, formats.Recording) and r.format == "egodex"
    ]
    if not clips:
        raise UsageError(f"{paths[0]} holds no EgoDex recording")
    ours: dict[str, list[np.ndarray]] = defaultdict(list)
    baseline: dict[str, list[np.ndarray]] = defaultdict(list)
    seconds = np.zeros(3)
    for number, clip in enumerate(clips):
        formats.convert(clip, scratch / f"true{number}.zarr")
        truth, video = (
            open_episode(scratch / f"true{number}.zarr"),
            open_video(clip.root / clip.files[1]),
        )
        K, size = np.asarray(truth.intrinsics()), truth.image_size(keys.FRONT)
        focal_px, out = K[0, 0] * video.size_wh[0] / size[0], scratch / f"{number}.zarr"
        seconds += (*_timed(video.path, out, focal_px), len(truth) / truth.fps)
        true = read_motion(truth)
        pixels = cameras.project(K, true.hands)
        visible = ((pixels >= 0) & (pixels < size)).all(axis=-1).mean(axis=-1) >= _VISIBLE_SHARE
        labelled, matched = per_frame_baseline(
            Footage.single(video, Optics.ideal(video.size_wh, focal_px)), true
        )
        tracked = read_motion(open_episode(out))
        for results, motion, sided in (
            (ours, tracked, tracked.hands),
            (baseline, matched, labelled),
        ):
            for name, values in errors(motion, sided, true, visible, round(truth.fps)).items():
                results[name].append(values)
    for name, (title, factor, unit) in _MEASURES.items():
        mean, other = (factor * np.nanmean(np.concatenate(r[name])) for r in (ours, baseline))
        each = " ".join(f"{factor * np.nanmean(values):.3g}" for values in ours[name][:10])
        yield Figure(f"EgoDex: {title}", mean, unit, f"baseline {other:.3g}; by clip {each}")
    yield Figure(
        "EgoDex: speed",
        seconds[2] / seconds[0],
        "x real time",
        f"{seconds[1] / seconds[2]:.2f} CPU-seconds a second of video",
    )


def _timed(video: Path, out: Path, focal_px: float) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""
    wall = []
    cpu = cpu_seconds(
        lambda: wall.append(
            wall_seconds(lambda: track(video, out, settings={"focal_px": focal_px}))
        )
    )
    return wall[0], cpu


def errors(
    motion: Motion, sided: np.ndarray, true: Motion, visible: np.ndarray, lag: int
) -> dict[str, np.ndarray]:
    """`sided` holds the same hands as `motion`, on the sides that the tracker itself chose."""
    distances = [np.linalg.norm(m.hands.mean(axis=2), axis=2)[visible] for m in (true, motion)]
    scale = np.nanmedian(distances[0] / distances[1])
    return {
        "found": track_errors.found(sided, true.hands)[visible],
        "keypoints": track_errors.keypoint_errors_m(motion.hands, true.hands)[visible],
        "scaled": track_errors.keypoint_errors_m(motion.hands * scale, true.hands)[visible],
        "aligned": track_errors.aligned_errors_m(motion.hands, true.hands)[visible],
        "displacement": track_errors.displacement_errors_m(motion, true, lag)[
            visible[:, lag:] & visible[:, :-lag]
        ],
        "turn": track_errors.turn_errors_deg(motion.head, true.head, lag),
    }


class _FixedView(View):
    def varied(self, turn: float, zoom: float, mirror: bool) -> View:
        return self


class _PlainHands(MediaPipeHands):
    """Read as the makers do: never mirrored, rolled or zoomed."""

    to_anatomy = np.eye(21)

    def frame(self, rays: np.ndarray) -> View:
        view = super().frame(rays)
        return _FixedView(view.R_camera_view, view.reach)


def per_frame_baseline(footage: Footage, true: Motion) -> tuple[np.ndarray, Motion]:
    """MediaPipe with PnP and a head that never moves: sided by the network, then by the truth."""
    labelled, matched = np.full((2, *true.hands.shape), np.nan)
    follower = Follower(_PlainHands(), footage.rectifier)
    for index, frame in enumerate(follower.follow(footage.frames())):
        for reading in sorted(frame.hands.values(), key=lambda reading: reading.score):
            labelled[int(reading.rightness > 0.5), index] = points = _pnp(reading)
            gaps = np.nan_to_num(
                track_errors.picture_gaps(points, true.hands[:, index]), nan=np.inf
            )
            if gaps.min() < 2:
                matched[gaps.argmin(), index] = points
    return labelled, Motion(np.tile(poses.IDENTITY, (len(true.head), 1)), matched)


def _pnp(reading: Reading) -> np.ndarray:
    flat = reading.rays[:, :2] / reading.rays[:, 2:]
    _, turn, shift = cv2.solvePnP(reading.shape, flat, np.eye(3), None, flags=cv2.SOLVEPNP_SQPNP)
    return reading.shape @ cv2.Rodrigues(turn)[0].T + shift.T


def _odometry(video: Path, focal_px: float, scratch: Path) -> Iterator[Figure]:
    true = np.loadtxt(video.with_suffix(".txt"))[:, (1, 2, 3, 7, 4, 5, 6)]
    track(video, scratch / "odometry.zarr", settings={"focal_px": focal_px})
    episode = open_episode(scratch / "odometry.zarr")
    ours, still = (
        track_errors.turn_errors_deg(head, true, round(episode.fps))
        for head in (read_motion(episode).head, np.tile(poses.IDENTITY, (len(true), 1)))
    )
    note = f"baseline {still.mean():.3g}; {np.isfinite(ours).mean():.0%} of it tracked"
    yield Figure(f"{video.stem}: head rotation error over 1 s", np.nanmean(ours), "degrees", note)


def _stereo(scratch: Path) -> Iterator[Figure]:
    times_s = np.arange(5 * takes.FPS) / takes.FPS
    along = (0.4 * times_s - 1)[:, None, None] * (0, 1, 0)
    hands = tuple(takes.hand_motion(times_s, side, 40, 0.17) + along for side in SIDES)
    walk = takes.Take(5, takes.head_path(40, 15, 0.02, 0.4), takes.Room(40), hands)
    walk.film_stereo(scratch / "rig", 1280)
    track(scratch / "rig", scratch / "rig.zarr")
    true = poses.from_matrix(walk.head(walk.times_s))
    path_m = np.linalg.norm(np.diff(true[:, :3], axis=0), axis=1).sum()
    head, seen = read_motion(open_episode(scratch / "rig.zarr"))
    worst, still = (
        track_errors.position_errors_m(h, true).max() for h in (head, true[[0] * len(true)])
    )
    note = f"baseline {100 * still / path_m:.3g}; the path is {path_m:.2f} m"
    yield Figure(
        "rendered stereo: worst head position error", 100 * worst / path_m, "% of the path", note
    )
    misses = track_errors.keypoint_errors_m(
        seen, np.array([track_errors.in_camera(true, h) for h in hands])
    )
    note = f"{np.isfinite(misses).mean():.0%} of the hands tracked"
    yield Figure("rendered stereo: keypoint error", 1e3 * np.nanmean(misses), "mm", note)
