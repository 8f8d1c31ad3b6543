"""Corners of the background, followed from frame to frame, with hands and arms masked out."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from egoverse.geometry import cameras, poses
from egoverse.tracking.detector import spread
from egoverse.tracking.optics import shrunk
from egoverse.tracking.views import rays_of

LONG_SIDE = 640
"""Corners are found at this size, and the odometry's pixels are of this size."""
MAX_CORNERS = 150
_CELLS, _PER_CELL = (8, 6), 8
"""A limit for each part of the picture, so that one busy object cannot outvote the room."""
_SPACING_PX, _EDGE_PX = 10, 5
_MIN_CONTRAST = 0.4
"""A corner's least gradient, in grey levels a pixel: below it, 8-bit rounding is what shows."""
_MIN_LIKENESS, _MIN_SCENE_LIKENESS = 0.75, 0.5
_NEAR_HANDS = 50
_OCTAGON = np.array([(np.cos(k * np.pi / 4), np.sin(k * np.pi / 4)) for k in range(8)])
_FLOW: dict[str, Any] = {
    "winSize": (16, 16),
    "criteria": (3, 15, 0.01),
    "flags": cv2.OPTFLOW_USE_INITIAL_FLOW,
}
_PATCH = np.mgrid[-6:7:2, -6:7:2].reshape(2, -1).T.astype(np.float32)


class Corners(NamedTuple):
    ids: np.ndarray
    pixels: np.ndarray
    roots: np.ndarray
    """(N, 2, 2): how much an error counts in each direction. An edge says nothing along itself."""

    def where(self, kept: np.ndarray | slice) -> "Corners":
        return Corners(self.ids[kept], self.pixels[kept], self.roots[kept])

    def misses(self, expected: np.ndarray) -> np.ndarray:
        """The (N, 2) weighted errors of these expected pixels."""
        return np.matvec(self.roots, np.nan_to_num(expected - self.pixels, nan=1e6))


NO_CORNERS = Corners(np.zeros(0, np.int64), np.zeros((0, 2)), np.zeros((0, 2, 2)))


def row_times_s(K: np.ndarray, pixels: np.ndarray, readout_s: np.ndarray) -> np.ndarray:
    """How long after the picture's middle each pixel is read, given the times for its two sides."""
    return (pixels / K[:2, 2] - 1) / 2 @ readout_s


def grey(rgb: np.ndarray) -> np.ndarray:
    size = shrunk((rgb.shape[1], rgb.shape[0]), LONG_SIDE)
    return cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)


def background(shape: tuple[int, ...], hands: Sequence[np.ndarray]) -> np.ndarray:
    """How far each pixel is trusted to stand still, up to 255, given hands as (21, 2) pixels.

    Hands and arms get 0. Around and between them are sleeves, shadows and things being moved.
    """
    mask, parts = np.full(shape[:2], 255, np.uint8), []
    for pixels in hands:
        # The arm lies between the palm's own line and a shoulder below and to that side.
        back, down = poses.unit(pixels[0] - pixels[9] + 1e-9), np.array([0, 1.0])
        outward = np.sign(back[0] + 2 * pixels[0, 0] / shape[1] - 1)
        ways = poses.unit(np.array([(0.3 * outward, 1), back + 0.3 * down, (outward, 0.5)]))
        arm = np.vstack([pixels[0], pixels[0] + 2 * max(shape) * ways])
        parts += [(points, float(spread(pixels))) for points in (pixels, arm)]
    if parts:
        everything = np.vstack([points for points, _ in parts])
        _fill(mask, everything, max(radius for _, radius in parts), 2.5, _NEAR_HANDS)
    for points, radius in parts:
        _fill(mask, points, radius, 0.75, 0)
    return mask


def _fill(mask: np.ndarray, points: np.ndarray, radius: float, margin: float, value: int) -> None:
    ring = _OCTAGON * (min(margin * radius, 150) + _EDGE_PX)
    grown = np.clip(points[:, None] + ring, -1e4, 1e4).reshape(-1, 2)
    cv2.fillConvexPoly(mask, cv2.convexHull(grown.astype(np.int32)), value)


def flattened(picture: np.ndarray) -> np.ndarray:
    """The picture's detail at an even contrast, which exposure and soft shadows do not change."""
    fine = cv2.GaussianBlur(picture.astype(np.float32), (5, 5), 0.8)
    detail = fine - cv2.blur(fine, (15, 15))
    coarse = cv2.resize(np.abs(detail), None, None, 0.5, 0.5, cv2.INTER_AREA)
    even = detail * cv2.resize(1 / (cv2.blur(coarse, (11, 11)) + 2), picture.shape[::-1])
    return cv2.addWeighted(even, 32, even, 0, 128, dtype=cv2.CV_8U)


def _outline(grey: np.ndarray) -> np.ndarray:
    return flattened(cv2.pyrDown(cv2.pyrDown(grey)))


def match(
    source: np.ndarray, target: np.ndarray, pixels: np.ndarray, guess: np.ndarray, levels: int = 2
) -> tuple[np.ndarray, np.ndarray]:
    """Where `pixels` are in `target`, and which of them look the same there."""
    if not len(pixels):
        return pixels, np.zeros(0, bool)
    start = pixels.astype(np.float32, "C")
    there, found, _ = cv2.calcOpticalFlowPyrLK(
        source, target, start, guess.astype(np.float32, "C"), maxLevel=levels, **_FLOW
    )
    there = there.reshape(-1, 2)
    inside = ((there >= _EDGE_PX) & (there < np.array(target.shape[::-1]) - _EDGE_PX)).all(axis=1)
    likeness = (_patches(source, start) * _patches(target, there)).sum(axis=1)
    return there.astype(np.float64), inside & (found.ravel() > 0) & (likeness > _MIN_LIKENESS)


def _patches(picture: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    values = cv2.remap(picture, pixels[:, None] + _PATCH, None, cv2.INTER_LINEAR).astype(float)
    values -= values.mean(axis=1, keepdims=True)
    return values / (np.linalg.norm(values, axis=1, keepdims=True) + 1e-9)


class CornerTracker:
    """Corners are matched from the latest keyframe, turned to look as the new frame should.

    Errors then add up once a keyframe and not once a frame, and a wide lens's stretch adds none.
    """

    def __init__(self, K: np.ndarray) -> None:
        self._K, self._next_id = K, 0
        self.corners = self._at_key = NO_CORNERS
        self._grey = self._flat = self._key = self._mask = np.zeros((0, 0), np.uint8)
        self._turn = self.step = np.eye(3)
        """Since the keyframe, and in the latest frame."""

    def advance(self, grey: np.ndarray, mask: np.ndarray) -> None:
        before, self._grey, self._flat, self._mask = self._grey, grey, flattened(grey), mask
        if not len(self.corners.ids):
            return
        found = self._match(self.step)
        if len(found.ids) < 0.8 * len(self.corners.ids):  # a jerk, perhaps
            step = self._coarse_step(before)
            found = max(found, self._match(step), key=lambda corners: len(corners.ids))
        doubted = len(found.ids) < 0.8 * len(self.corners.ids)
        if len(found.ids) >= 3:
            earlier = self.corners.where(np.isin(self.corners.ids, found.ids))
            self.step = self._turn_between(earlier.pixels, found.pixels)
        if doubted and self._likeness(before) < _MIN_SCENE_LIKENESS:
            found = NO_CORNERS  # some patches of any picture look like those of another
        x, y = found.pixels.astype(int).T
        found = found.where(mask[y, x] > 0)
        self.corners, self._turn = self._weighed(found.ids, found.pixels), self.step @ self._turn

    def rekey(self) -> None:
        """Make the latest frame the keyframe, with new corners wherever there is room."""
        ids, pixels, _ = self.corners
        free, edge = np.zeros_like(self._mask), 2 * _EDGE_PX
        free[edge:-edge, edge:-edge] = self._mask[edge:-edge, edge:-edge]
        for x, y in pixels.astype(int).tolist():
            cv2.circle(free, (x, y), _SPACING_PX, 0, -1)
        new = _spread_out(_candidates(self._grey, free), pixels, free.shape)
        new_ids = self._next_id + np.arange(len(new))
        self.corners = self._at_key = self._weighed(
            np.concatenate([ids, new_ids]), np.vstack([pixels, new])
        )
        self._key, self._turn, self._next_id = self._flat, np.eye(3), self._next_id + len(new)

    def disparities(self, right: np.ndarray, pixels: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """How far left `pixels` lie in a flattened `right` picture; NaN if not found."""
        there, good = match(self._flat, right, pixels, pixels - np.outer(guess, (1, 0)), 3)
        across, down = (pixels - there).T
        return np.where(good & (np.abs(down) < 1) & (across > 0.2), across, np.nan)

    def _weighed(self, ids: np.ndarray, pixels: np.ndarray) -> Corners:
        if not len(ids):
            return NO_CORNERS
        places = pixels.astype(np.float32)[:, None] + _PATCH
        dx, dy = (
            np.subtract(
                *(
                    cv2.remap(self._flat, places + s * step, None, cv2.INTER_LINEAR)
                    for s in (1, -1)
                ),
                dtype=float,
            )
            for step in np.eye(2, dtype=np.float32)
        )
        gradients = np.dstack([dx, dy])
        strengths, axes = np.linalg.eigh(gradients.mT @ gradients)
        roundness = np.clip(3 * strengths / (strengths[:, 1:] + 1e-9), 0.02, 1)
        x, y = pixels.astype(int).T
        return Corners(ids, pixels, (roundness * self._mask[y, x, None] / 255)[..., None] * axes.mT)

    def _match(self, step: np.ndarray) -> Corners:
        (ids, pixels, roots), turn = self.corners, step @ self._turn
        H = self._K @ turn @ np.linalg.inv(self._K)
        turned = cv2.warpPerspective(self._key, H, self._key.shape[::-1], borderValue=128)
        start = self._turned(self._at_key.pixels[np.isin(self._at_key.ids, ids)], turn)
        there, good = match(turned, self._flat, start, self._turned(pixels, step))
        return Corners(ids, there, roots).where(good)

    def _coarse_step(self, before: np.ndarray) -> np.ndarray:
        """The turn since the frame before, from small pictures, in which it is a few pixels."""
        small = [_outline(grey) for grey in (before, self._grey)]
        height, width = small[0].shape
        grid = np.mgrid[8 : width - 4 : 12, 8 : height - 4 : 12].reshape(2, -1).T.astype(float)
        shift, _ = cv2.phaseCorrelate(*(picture.astype(np.float32) - 128 for picture in small))
        guesses = (grid + shift, self._turned(4 * grid, self.step) / 4)
        there, good = max(
            (match(small[0], small[1], grid, g) for g in guesses), key=lambda m: m[1].sum()
        )
        return self._turn_between(4 * grid[good], 4 * there[good]) if good.sum() >= 3 else np.eye(3)

    def _likeness(self, before: np.ndarray) -> float:
        """The correlation of the whole background with that of the frame before."""
        H, size = self._K @ self.step @ np.linalg.inv(self._K), before.shape[::-1]
        turned = cv2.warpPerspective(before, H, size, borderMode=cv2.BORDER_REPLICATE)
        shared = np.minimum(cv2.warpPerspective(self._mask, H, size), self._mask)[::4, ::4] > 0
        a, b = (_outline(grey)[shared] - 128.0 for grey in (turned, self._grey))
        return float(a @ b / np.sqrt((a @ a) * (b @ b) + 1))

    def _turned(self, pixels: np.ndarray, turn: np.ndarray) -> np.ndarray:
        return np.nan_to_num(cameras.project(self._K, rays_of(self._K, pixels) @ turn.T)).clip(
            -1e4, 1e4
        )

    def _turn_between(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        a, b, weights = rays_of(self._K, before), rays_of(self._K, after), np.ones(len(before))
        for _ in range(3):
            U, _, Vt = np.linalg.svd((b.T * weights) @ a)
            turn = U * (1, 1, np.linalg.det(U @ Vt)) @ Vt
            misses = np.linalg.norm(b - a @ turn.T, axis=1)
            weights = 1 / (misses**2 + np.median(misses) ** 2 + 1e-12)
        return turn


def _candidates(grey: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Corners in the `free` parts, strongest first, sought at half size to be above the noise.

    With a negative k, Harris's measure also takes edges, which are all that a bare room has.
    """
    found, strength = cv2.goodFeaturesToTrackWithQuality(
        cv2.pyrDown(grey), 800, 1e-8, _SPACING_PX / 2, free[::2, ::2].copy(),
        blockSize=5, useHarrisDetector=True, k=-0.02,
    )  # fmt: skip
    if found is None:
        return np.zeros((0, 2))
    # OpenCV's response is the fourth power of 2 / 255 times the gradient.
    return 2.0 * found.reshape(-1, 2)[strength.ravel() ** 0.25 * 255 / 4 > _MIN_CONTRAST]


def _spread_out(found: np.ndarray, kept: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """As many as there is room for, the emptiest parts of the picture first."""
    cells = (np.vstack([kept, found]) // (np.array(shape[::-1]) / _CELLS)) @ (1, _CELLS[0])
    taken: Counter[float] = Counter()
    ranks = np.zeros(len(cells))
    for index, cell in enumerate(cells.tolist()):
        ranks[index], taken[cell] = taken[cell], taken[cell] + 1
    ranks = ranks[len(kept) :]
    best = np.argsort(ranks, kind="stable")[: max(MAX_CORNERS - len(kept), 0)]
    return found[best[ranks[best] < _PER_CELL]]
