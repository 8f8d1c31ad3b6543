"""Fitting the hand model: one shape for a person, and a smooth motion for each hand."""

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import gaussian_filter1d

from egoverse.embodiments.hand import PALM_POINTS
from egoverse.tracking import skeleton
from egoverse.tracking.evidence import Evidence
from egoverse.tracking.skeleton import NUM_MOTIONS, Postures, Skeleton

_FIRST_STEPS, _MAX_STEPS = 4, 30
_SETTLED_M = 3e-4
_DAMPING = np.diag([1 / 0.3**2] * 3 + [1 / 0.3**2] * (NUM_MOTIONS - 3))
_MAX_SHIFT_M = 0.05
_SHAPE_SPREAD = 0.006
"""How much each part of the shape differs between people, in hand lengths."""
_INDEPENDENT_FRAMES = 30
"""Readings of one person share most of their error, so any number count as this many."""
_LOCAL_S = 0.2
_STILLEST = {1: 0.01, 2: 0.15}
"""By order of derivative: the speed and acceleration of a resting hand."""
_FREEDOM = 10
"""About the number of frames over which a hand keeps its speed, so that the prior counts once."""
_FIRST_GUESS = {1: 0.3, 2: 3.0}


def fit_shape(evidence: Evidence, length_m: float, *, stereo: bool) -> np.ndarray:
    """The shape that best explains the sightings. Only `stereo` can change its length."""
    usual = skeleton.with_length(skeleton.PROPORTIONS, length_m)
    scatter = np.eye(len(usual)) * (_SHAPE_SPREAD * length_m) ** 2
    precision = np.linalg.inv(scatter + np.outer(usual, usual) * 0.2**2 * stereo)
    shape, postures = usual, _first_postures(evidence.rough_points, usual)
    share = min(_INDEPENDENT_FRAMES / len(postures.wrist), 1)
    for step in range(_FIRST_STEPS + 10):
        hand = Skeleton(postures, shape)
        residuals, J = evidence.residuals(
            hand.points, np.concatenate([hand.by_motion(), hand.by_shape()], -1)
        )
        A, B = J[..., :NUM_MOTIONS], J[..., NUM_MOTIONS:]
        H, g = _with_priors(A.mT @ A, np.vecmat(residuals, A), postures)
        solved = np.linalg.solve(H, np.dstack([g, A.mT @ B]))
        change = np.zeros_like(shape)
        if step >= _FIRST_STEPS:  # once the postures are near
            reduced = share * (B.mT @ (np.dstack([residuals, B]) - A @ solved)).sum(axis=0)
            pull = reduced[:, 0] + precision @ (shape - usual)
            change = -np.linalg.solve(reduced[:, 1:] + precision, pull)
        postures = postures.moved(_limited(-solved[..., 0] - solved[..., 1:] @ change))
        shape = shape + change if stereo else skeleton.with_length(shape + change, length_m)
    return shape


def fit_motion(
    evidence: Evidence,
    rows: np.ndarray,
    times_s: np.ndarray,
    T_world_camera: np.ndarray,
    shape: np.ndarray,
) -> np.ndarray:
    """(N, 21, 3) keypoints in the camera's frame, for N frames of which `rows` have evidence."""
    weights, rough = np.zeros((len(times_s), 1, 1)), np.zeros((len(times_s), 21, 3))
    weights[rows, 0, 0], rough[rows] = evidence.trust**4, evidence.rough_points
    rough = gaussian_filter1d(rough * weights, 2, 0, truncate=30)
    rough /= gaussian_filter1d(weights, 2, 0, truncate=30)
    postures = _first_postures(rough, shape)
    R, origin = T_world_camera[:, None, :3, :3], T_world_camera[:, None, :3, 3:]
    for step in range(_MAX_STEPS):
        hand = Skeleton(postures, shape)
        J = hand.by_motion()
        residuals, A = evidence.residuals(hand.points[rows], J[rows])
        H, g = np.zeros((3, len(J), NUM_MOTIONS, NUM_MOTIONS)), np.zeros((len(J), NUM_MOTIONS))
        H[0, rows], g[rows] = A.mT @ A, np.vecmat(residuals, A)
        world = R @ np.concatenate([hand.points[..., None], J], axis=-1)
        world[..., :1] += origin
        palm = world[:, PALM_POINTS].mean(axis=1)
        fingers = (world - palm[:, None]).reshape(len(J), -1, 1 + NUM_MOTIONS)
        _add_smoothness(H, g, fingers, times_s, adapt=step >= _FIRST_STEPS)
        cost = _add_smoothness(H, g, palm, times_s, adapt=step >= _FIRST_STEPS)
        # A nearer hand moves less, so smoothness alone would draw it in. Count moves in distances.
        centre = hand.points[:, PALM_POINTS].mean(axis=1)
        g[:, :3] -= (cost / np.vecdot(centre, centre))[:, None] * centre
        H[0], g = _with_priors(H[0], g, postures)
        change = _limited(-_solve_banded(H, g))
        postures = postures.moved(change)
        if step > _FIRST_STEPS and np.linalg.norm(change[:, :3], axis=1).mean() < _SETTLED_M:
            break
    return Skeleton(postures, shape).points


def _first_postures(points: np.ndarray, shape: np.ndarray) -> Postures:
    """The usual posture, with its palm laid over each frame's points."""
    used = (*PALM_POINTS, 1)
    usual = Postures(np.zeros((1, 3)), np.eye(3)[None], skeleton.USUAL[None])
    model, seen = Skeleton(usual, shape).points[0, used, :], points[:, used]
    U, _, Vt = np.linalg.svd(seen.mT @ (model - model.mean(axis=0)))
    U[..., 2] *= np.linalg.det(U @ Vt)[:, None]
    R = U @ Vt
    wrist = seen.mean(axis=1) - R @ model.mean(axis=0)
    return Postures(wrist, R, np.tile(skeleton.USUAL, (len(R), 1)))


def _with_priors(H: np.ndarray, g: np.ndarray, postures: Postures) -> tuple[np.ndarray, np.ndarray]:
    """Add the pull towards usual angles, and pin each joint that is pushed against its limit."""
    H, angles = H + _DAMPING, postures.angles
    H[:, 6:, 6:] += skeleton.USUAL_PRECISION
    g[:, 6:] += (angles - skeleton.USUAL) @ skeleton.USUAL_PRECISION
    pinned = np.where(g[:, 6:] > 0, angles <= skeleton.LOWER, angles >= skeleton.UPPER)
    H[:, 6:, 6:] += 1e6 * pinned[..., None] * np.eye(skeleton.NUM_ANGLES)
    return H, g


def _limited(step: np.ndarray) -> np.ndarray:
    shift = np.linalg.norm(step[:, :3], axis=1, keepdims=True)
    return step * _MAX_SHIFT_M / np.maximum(shift, _MAX_SHIFT_M)


def _add_smoothness(
    H: np.ndarray, g: np.ndarray, part: np.ndarray, times_s: np.ndarray, adapt: bool
) -> np.ndarray:
    """Penalise the speed and acceleration of `part`: (N, M, 1 + P) values and derivatives.

    Each is measured against its own size nearby. A hand that is still in the picture, where it is
    seen well, is thereby held still in depth, where it is not; a quick one is left free. Gives each
    frame's share of the penalty.
    """
    dt, values, J = np.diff(times_s), part[..., 0], part[..., 1:]
    cost = np.zeros(len(values))
    if len(dt) < 2:
        return cost
    before, after, span = 1 / dt[:-1], 1 / dt[1:], (dt[:-1] + dt[1:]) / 2
    stencils = {
        1: np.stack([-1 / dt, 1 / dt]),
        2: np.stack([before, -before - after, after]) / span,
    }
    coupling, pull = np.zeros((3, len(values))), np.zeros_like(values)
    for order, stencil in stencils.items():
        taps = [slice(tap, len(values) - order + tap) for tap in range(order + 1)]
        rate = sum(c[:, None] * values[tap] for c, tap in zip(stencil, taps, strict=True))
        nearby = gaussian_filter1d(np.mean(rate**2, axis=1), _LOCAL_S / np.median(dt))
        weight = 1 / (
            _STILLEST[order] ** 2 + (_FREEDOM * nearby if adapt else _FIRST_GUESS[order] ** 2)
        )
        for i, tap in enumerate(taps):
            cost[tap] += weight * np.sum(rate**2, axis=1) / len(taps)
            pull[tap] += (weight * stencil[i])[:, None] * rate
            for j in range(i, order + 1):
                coupling[j - i, tap] += weight * stencil[i] * stencil[j]
    g += np.vecmat(pull, J)
    for lag in range(3):
        end = len(J) - lag
        H[lag, :end] += coupling[lag, :end, None, None] * (J[lag:].mT @ J[:end])
    return cost


def _solve_banded(H: np.ndarray, g: np.ndarray) -> np.ndarray:
    """`H[lag, t]` is the block in block row t + lag and block column t."""
    count, size = g.shape
    columns = np.concatenate([*H, np.zeros_like(H[0])], axis=1).mT
    below = np.arange(size)[:, None] + np.arange(3 * size)
    bands = np.take_along_axis(columns, below[None], axis=2).reshape(count * size, -1).T
    return solveh_banded(bands, g.ravel(), lower=True, check_finite=False).reshape(g.shape)
