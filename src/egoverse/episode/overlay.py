"""Drawing hands, tools and trajectories on pictures. Each function draws in place."""

from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from egoverse.embodiments import SIDES, hand
from egoverse.episode.reader import Episode, EpisodeError
from egoverse.episode.video_write import write_video
from egoverse.geometry import cameras, poses
from egoverse.geometry.resampling import max_gap_s
from egoverse.progress import progress

Colour = tuple[int, int, int]

SIDE_COLOURS: dict[str, Colour] = {"left": (60, 170, 255), "right": (255, 150, 40)}
_WHITE = (255, 255, 255)
_SHIFT = 4  # OpenCV takes positions in sixteenths of a pixel


def draw_path(rgb: np.ndarray, K: np.ndarray, points_cam: np.ndarray, colour: Colour) -> None:
    """A line through (N, 3) points, with a dot at its end. NaN points leave a gap."""
    pixels = _pixels(K, points_cam)
    for start, end in pairwise(pixels):
        _line(rgb, start, end, colour, 2)
    if pixels:
        _dot(rgb, pixels[-1], colour, 4)


def draw_hand(rgb: np.ndarray, K: np.ndarray, points_cam: np.ndarray, colour: Colour) -> None:
    """The skeleton of (21, 3) keypoints. NaN points are left out."""
    pixels = _pixels(K, points_cam)
    for parent, child in hand.BONES:
        _line(rgb, pixels[parent] or pixels[hand.WRIST], pixels[child], _WHITE, 1)
    for pixel in pixels:
        _dot(rgb, pixel, colour, 2.5)


def draw_axes(
    rgb: np.ndarray, K: np.ndarray, T_camera_tool: np.ndarray, length_m: float = 0.05
) -> None:
    """A pose's x, y and z axes in red, green and blue."""
    origin, *tips = _pixels(K, poses.apply(T_camera_tool, length_m * np.eye(4, 3, -1)))
    for tip, colour in zip(tips, ((255, 60, 60), (60, 220, 60), (70, 110, 255)), strict=True):
        _line(rgb, origin, tip, colour, 2)


def draw_frame(episode: Episode, frame: int) -> np.ndarray:
    """The front picture with each hand or tool, and where it goes over the next chunk."""
    rgb, K = episode.image(frame), episode.intrinsics()
    if K is None:
        raise EpisodeError(f"episode {episode.id} has no intrinsics, so nothing can be drawn on it")
    for side in SIDES:
        measured, commanded = f"{side}.obs_ee_pose", f"{side}.cmd_ee_pose"
        if measured not in episode or not (camera := episode.camera_pose(side)).valid[frame]:
            continue
        T_camera_world = poses.inverse(camera.values[frame])
        if f"{side}.obs_keypoints" in episode:
            points, seen = episode.keypoints(side)
            points_cam = poses.apply(T_camera_world, points[frame])
            draw_hand(
                rgb, K, np.where(seen[frame, :, None], points_cam, np.nan), SIDE_COLOURS[side]
            )
        if episode.signal(measured).valid[frame]:
            future = _future(episode, commanded if commanded in episode else measured, frame)
            draw_path(rgb, K, poses.apply(T_camera_world, future), SIDE_COLOURS[side])
            draw_axes(rgb, K, poses.compose(T_camera_world, episode[measured][frame]))
    return rgb


def write_overlay(episode: Episode, path: Path) -> None:
    """A video of `draw_frame`."""
    with write_video(path, episode.fps) as append:
        for frame in progress(range(len(episode)), "Drawing", unit="frame"):
            append(draw_frame(episode, frame))


def _future(episode: Episode, key: str, frame: int) -> np.ndarray:
    """The measured positions of the chunk from `frame`, up to a long hole or a break."""
    times, (values, valid) = episode.times_s, episode.signal(key)
    end = int(np.searchsorted(times, times[frame] + episode.embodiment.window_s, "right"))
    rows = np.arange(frame, min([end, *(at for at in episode.breaks if at > frame)]))
    rows = rows[valid[rows]]
    holes = np.diff(times[rows], prepend=times[frame]) > max_gap_s(episode.fps)
    return values[rows[np.cumsum(holes) == 0], :3]


def _pixels(K: np.ndarray, points_cam: np.ndarray) -> list[tuple[int, int] | None]:
    scaled = cameras.project(K, np.asarray(points_cam, np.float64)) * (1 << _SHIFT)
    drawable = (np.abs(scaled) < 1e6).all(axis=1)
    whole = np.rint(np.where(drawable[:, None], scaled, 0)).astype(int).tolist()
    return [(x, y) if ok else None for (x, y), ok in zip(whole, drawable.tolist(), strict=True)]


def _line(
    rgb: np.ndarray,
    start: tuple[int, int] | None,
    end: tuple[int, int] | None,
    colour: Colour,
    width: float,
) -> None:
    if start and end:
        cv2.line(rgb, start, end, colour, max(round(width * _zoom(rgb)), 1), cv2.LINE_AA, _SHIFT)


def _dot(rgb: np.ndarray, centre: tuple[int, int] | None, colour: Colour, radius: float) -> None:
    if centre:
        size = round(max(radius * _zoom(rgb), 1) * (1 << _SHIFT))
        cv2.circle(rgb, centre, size, colour, -1, cv2.LINE_AA, _SHIFT)


def _zoom(rgb: np.ndarray) -> float:
    return rgb.shape[1] / 640
