"""Checks of how poses move: tracking, teleports, jitter, freezes and gaps in time."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from egoverse.episode import keys
from egoverse.episode.activity import idle_frames, tracked_sides
from egoverse.episode.plausible import frozen_frames, in_camera
from egoverse.episode.quality.figures import Notes
from egoverse.episode.reader import Episode
from egoverse.episode.runs import lasting
from egoverse.episode.teleports import Jump, find_jumps, impossible_frames
from egoverse.geometry import cameras
from egoverse.geometry.resampling import MAX_HOLE_S, max_gap_s

JITTER_M = 0.005
_MIN_JITTER_FPS = 20
_JITTER_WINDOW_S = 0.4
# A sixth difference all but cancels movement below 6 Hz. This is its median length for white
# noise of unit RMS: sqrt(C(12, 6) / 3) times the median of a chi distribution with 3 degrees.
_ORDER, _NOISE_GAIN = 6, (924 / 3) ** 0.5 * 1.538


def check_time(episode: Episode, notes: Notes) -> None:
    steps = np.diff(episode.times_s, prepend=0.0)
    gaps = steps > max_gap_s(episode.fps)
    gaps[list(episode.breaks)] = False
    notes.measure("time_gaps", int(gaps.sum()))
    message = f"time jumps by up to {steps[gaps].max(initial=0):.2f} s; no chunk crosses a jump"
    notes.flag("time_gap", gaps, message, keys.TIMESTAMPS)


def check_presence(episode: Episode, notes: Notes) -> None:
    seen = np.zeros(len(episode), bool)
    for side in tracked_sides(episode):
        key = f"{side}.obs_ee_pose"
        valid = episode.valid(key)
        seen |= valid
        notes.measure(f"{side}_tracked", valid.mean())
        _flag_losses(episode, notes, key, f"the {side} hand")
        palm, K = in_camera(episode, side), episode.intrinsics()
        if palm is not None and K is not None:
            pixels = cameras.project(K, palm.values)
            inside = np.all((pixels >= 0) & (pixels < episode.image_size()), axis=1)
            notes.measure(f"{side}_in_view", (inside & palm.valid & valid).mean())
            if episode.embodiment.is_human and inside[palm.valid].sum() < palm.valid.sum() / 2:
                message = f"the {side} hand is outside the picture most of the time"
                notes.flag("out_of_view", palm.valid & ~inside, message, key)
    if keys.HEAD in episode:
        _flag_losses(episode, notes, keys.HEAD, "the head")
    if tracked_sides(episode):
        idle = idle_frames(episode) & seen
        notes.measure("idle_share", idle.mean())
        if idle.mean() > 0.5:
            notes.flag("idle", idle, f"nothing moves in {idle.mean():.0%} of the frames")


def _flag_losses(episode: Episode, notes: Notes, key: str, what: str) -> None:
    valid = episode.stored(key).valid
    if valid.any():
        lost = lasting(~valid, np.floor(MAX_HOLE_S * episode.fps) + 1)
        notes.flag("lost", lost, f"{what} is not tracked for {lost.sum() / episode.fps:.1f} s", key)


def check_tracking(episode: Episode, notes: Notes) -> None:
    """The faults of a visual tracker. A robot's encoders have none of them."""
    names = {f"{side}.obs_ee_pose": f"the {side} hand" for side in tracked_sides(episode)}
    if keys.HEAD in episode:
        names[keys.HEAD] = "the head"
    teleports = 0
    for key, what in names.items():
        pose = episode.stored(key)
        jumps = find_jumps(episode, pose)
        teleports += len(jumps)
        if jumps:
            masked = impossible_frames(episode, pose.values, jumps) & pose.valid
            longest = max(np.linalg.norm(jump.offset) for jump in jumps)
            message = f"{what} jumps by up to {100 * longest:.0f} cm; these frames are masked"
            notes.flag("teleport", masked, message, key)
        _check_jitter(episode, notes, key, what, jumps)
        _check_frozen(episode, notes, key, what)
    notes.measure("teleports", teleports)


def _check_jitter(episode: Episode, notes: Notes, key: str, what: str, jumps: list[Jump]) -> None:
    pose, valid = episode.stored(key)
    width = round(_JITTER_WINDOW_S * episode.fps) | 1
    if episode.fps < _MIN_JITTER_FPS or len(episode) < _ORDER + width:
        return
    steps = np.diff(np.where(valid[:, None], pose[:, :3].astype(np.float64), np.nan), axis=0)
    for jump in jumps:
        steps[jump.before : jump.after] -= jump.offset if jump.after == jump.before + 1 else np.nan
    dt = np.diff(episode.times_s)
    steps[np.abs(dt - np.median(dt)) > 0.25 * np.median(dt)] = np.nan
    steps[[frame - 1 for frame in episode.breaks]] = np.nan
    noise = np.linalg.norm(np.diff(steps, _ORDER - 1, axis=0), axis=1) / _NOISE_GAIN
    if np.isnan(noise).all():
        return
    notes.measure("jitter_mm", 1e3 * np.nanmedian(noise))
    local = np.median(sliding_window_view(np.nan_to_num(noise), width), axis=1)
    shaky = np.convolve(local > JITTER_M, np.ones(width)) > 0
    message = f"{what} jitters by up to {1e3 * local.max():.0f} mm"
    notes.flag("jitter", np.pad(shaky, _ORDER // 2), message, key)


def _check_frozen(episode: Episode, notes: Notes, key: str, what: str) -> None:
    frozen, is_hand = frozen_frames(episode, key), bool(keys.split(key)[0])
    if not is_hand and frozen.sum() >= episode.stored(key).valid[1:].sum():
        frozen[:] = False  # a camera may stand on a tripod
    masked = "; these frames are masked" * is_hand
    notes.measure("frozen_share", frozen.mean())
    notes.flag("frozen", frozen, f"{what} repeats one pose exactly{masked}", key)
