"""A look at a video's first part, for its lens, its IMU's clock and a pair's fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.spatial.transform import Rotation

from egoverse.episode.video_read import usual_rate
from egoverse.errors import DataError
from egoverse.geometry import poses
from egoverse.progress import progress
from egoverse.tracking import features, lens_fit
from egoverse.tracking.detector import MediaPipeHands
from egoverse.tracking.features import Corners
from egoverse.tracking.following import Follower
from egoverse.tracking.footage import Footage
from egoverse.tracking.lens_fit import PARTS, LensFit, LensProblem
from egoverse.tracking.odometry import MIN_CORNERS, Odometry
from egoverse.tracking.optics import Optics, Rectifier, shrunk
from egoverse.tracking.streams import libraries_on_one_thread

_PIECE_FRAMES, _MAX_PIECES = 90, 20
_SPARE_SHARE = 0.05
"""How much of a video is searched for a wide turn, if its focal length is known."""
_SURE, _USABLE = 0.016, 0.08
"""The focal length's relative error."""
_WIDE_TURN_RAD = np.radians(20)
"""In less, moving things can pass for a flaw of the lens."""

Greys = Sequence[Sequence[np.ndarray]]
"""For each frame, the arguments of `Odometry.add`."""


def _pieces(
    footage: Footage, what: str, most: int = _MAX_PIECES, mask_hands: bool = False
) -> Iterator[tuple[np.ndarray, Greys]]:
    frames, camera, K = footage.frames(), footage.rectifier, footage.corner_matrix
    if mask_hands:
        frames = Follower(MediaPipeHands(), camera, usual_rate(footage.times_s)).follow(frames)
    total = min(len(footage.times_s), most * _PIECE_FRAMES)
    frames = iter(progress(frames, what, total=total, unit="frame"))
    for start in range(0, total, _PIECE_FRAMES):
        greys = [frame.greys(K) for frame in islice(frames, _PIECE_FRAMES)]
        yield footage.times_s[start : start + len(greys)], greys


def _odometry(
    K: np.ndarray, times_s: np.ndarray, greys: Greys, baseline_m: float = 0.0
) -> tuple[Odometry, list[Corners]]:
    odometry, corners = Odometry(K, times_s, lambda *_: None, baseline_m), []
    for pictures in greys:
        odometry.add(*pictures)
        corners.append(odometry.corners)
    odometry.finish()
    return odometry, corners


@libraries_on_one_thread()
def self_calibrated(footage: Footage, unknown: Sequence[str]) -> Footage:
    """With those of the `unknown` parts of the camera that the head's turns show."""
    sigmas, video = np.zeros_like(lens_fit.PRIOR), footage.videos[0]
    for part in unknown:
        sigmas[PARTS[part]] = lens_fit.PRIOR[PARTS[part]]
    sigmas[PARTS["rolling_shutter"][video.quarter_turns % 2]] = 0  # a sensor is read row by row
    lens = (_with_focal if sigmas[0] else _without_focal)(footage, sigmas)
    rectifier, size = footage.rectifier, footage.rectifier.size_wh
    if lens[:5].any():
        optics = Optics(
            shrunk(size, features.LONG_SIDE), *lens_fit.optics_of(footage.corner_matrix, lens)
        )
        rectifier = Rectifier.single(optics, size)
    found = tuple(part for part, at in PARTS.items() if lens[at].any())
    return replace(footage, rectifier=rectifier, readout_s=tuple(lens[5:]), self_calibrated=found)


def _without_focal(footage: Footage, sigmas: np.ndarray) -> np.ndarray:
    """The values of the first piece with a wide turn."""
    most = int(np.clip(_SPARE_SHARE * len(footage.times_s) / _PIECE_FRAMES, 1, _MAX_PIECES))
    for times_s, greys in _pieces(footage, "checking the lens", most):
        if fit := _fit(footage.corner_matrix, times_s, greys, sigmas):
            return fit.values
    return 0 * sigmas


def _with_focal(footage: Footage, sigmas: np.ndarray) -> np.ndarray:
    """The values of the piece that shows the focal length best."""
    doubt, lens = _USABLE, 0 * sigmas
    for times_s, greys in _pieces(footage, "finding the focal length", mask_hands=True):
        fit = _settle_focal(footage.corner_matrix, lens[0], times_s, greys, sigmas)
        if fit and fit.focal_sigma < doubt:
            doubt, lens = fit.focal_sigma, fit.values
        if doubt < _SURE:
            break
    return lens


def _settle_focal(
    K: np.ndarray, guess: float, times_s: np.ndarray, greys: Greys, sigmas: np.ndarray
) -> LensFit | None:
    """A fit whose focal length is confirmed by odometry with it. `guess` is a logarithm.

    A poor guess loses the very corners that would correct it, so each result falls short. The
    secant method makes up for that.
    """
    tried, slope, last = K.copy(), -1.0, None
    for _ in range(5):
        tried[:2, :2] = K[:2, :2] * np.exp(guess)
        fit = _fit(tried, times_s, greys, sigmas)
        if not fit or fit.focal_sigma > 3 * _USABLE:
            break
        change = fit.values[0]
        if last:
            slope = np.clip((change - last[0]) / last[1], -1, -0.3)
        step = np.clip(-change / slope, -0.5, 0.5)
        fit.values[0], guess, last = guess + step, guess + step, (change, step)
        if not 0.25 < K[0, 0] * np.exp(guess) / (2 * K[:2, 2].max()) < 2:
            break
        if abs(step) < max(0.04, fit.focal_sigma / 2):
            return fit
    return None


def _fit(K: np.ndarray, times_s: np.ndarray, greys: Greys, sigmas: np.ndarray) -> LensFit | None:
    """From the longest stretch. What it does not clearly show is left as in an ideal camera."""
    odometry, corners = _odometry(K, times_s, greys)
    if not odometry.stretches:
        return None
    stretch = max(odometry.stretches, key=lambda stretch: stretch.end - stretch.start)
    rows, sigmas = slice(stretch.start, stretch.end), sigmas.copy()
    wxyz = odometry.poses[rows, 3:]
    if poses.quat_angle(wxyz[:, None], wxyz).max() < _WIDE_TURN_RAD:
        sigmas[1:] = 0
    if not sigmas.any():
        return None
    problem = LensProblem(K, times_s[rows], odometry.poses[rows], corners[rows])
    fit = problem.solve(sigmas, 9)
    for part in PARTS.keys() - {"focal_length"}:
        sigmas[PARTS[part]] *= fit.shows(part)
    return problem.solve(sigmas, 3)


def check_pair(footage: Footage) -> None:
    """Refuse a pair whose rows do not line up, or that is the wrong way round."""
    for frame in islice(footage.frames(), 0, 150, 15):
        left, right = map(features.grey, frame.pictures)
        tracker = features.CornerTracker(footage.corner_matrix)
        tracker.advance(left, np.full_like(left, 255))
        tracker.rekey()
        pixels = tracker.corners.pixels
        there, good = features.match(
            features.flattened(left), features.flattened(right), pixels, pixels, 3
        )
        if good.sum() >= 2 * MIN_CORNERS:
            across, down = (pixels - there)[good].T
            if np.median(across) < -0.5:
                raise DataError("the left and right videos are swapped")
            if (apart := np.median(np.abs(down))) > 1:
                raise DataError(
                    f"the calibration does not fit these videos: "
                    f"it leaves their rows {apart:.1f} pixels apart"
                )
            return
    raise DataError(
        "the two videos show nothing in common at their start: they are blank, or not a pair"
    )


@libraries_on_one_thread()
def with_imu_in_step(footage: Footage) -> Footage:
    """Check the IMU against what the cameras see, and correct its clock."""
    if footage.imu is None:
        return footage
    footage.imu.check(0.0, footage.times_s[-1])
    spans, turns = [np.zeros((0, 2))], [np.zeros((0, 3))]
    for times_s, greys in _pieces(footage, "checking the IMU"):
        odometry, _ = _odometry(footage.corner_matrix, times_s, greys, footage.rectifier.baseline_m)
        for stretch in odometry.stretches:
            rows = slice(stretch.start, stretch.end, 3)
            wxyz, at_s = odometry.poses[rows, 3:], times_s[rows]
            steps = poses.quat_multiply(poses.quat_inverse(wxyz[:-1]), wxyz[1:])
            turns.append(Rotation.from_quat(steps, scalar_first=True).as_rotvec())
            spans.append(np.stack([at_s[:-1], at_s[1:]], axis=1))
        if np.linalg.norm(np.concatenate(turns), axis=1).sum() > np.radians(20):
            break
    return replace(
        footage, imu=footage.imu.synchronised(np.concatenate(spans), np.concatenate(turns))
    )
