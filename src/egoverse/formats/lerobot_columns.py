"""The columns of one exported episode, and the note that lets it come back as it was."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from egoverse.embodiments import SIDES, ActionLayout, Hand, hand
from egoverse.episode import Episode, Signal, keys
from egoverse.episode.names import encodable
from egoverse.episode.split import extrinsics
from egoverse.formats.lens import pinhole_fields
from egoverse.formats.lerobot_gaps import bridged, is_seen
from egoverse.formats.lerobot_meta import ACTION, STATE
from egoverse.formats.lerobot_plan import Plan
from egoverse.geometry import cameras, poses

IMAGES = "observation.images."
# LeRobot's policies take every `observation.*` column as an input, so ours have other prefixes.
SIGNALS, VALID = "signals.", "valid."

_KEPT_EXTRAS = ("tags", "active_hand", "mobility")


def layout(plan: Plan) -> ActionLayout:
    kinds: tuple[Hand, ...] = ("gripper", "fingertips")
    found = [kind for kind in kinds if any(f"{side}.obs_{kind}" in plan.parts for side in SIDES)]
    return ActionLayout("6d", found[0] if found else "none")


def vector_names(plan: Plan) -> list[str]:
    if plan.space != "joints":
        return list(layout(plan).columns)
    return [
        key.replace("obs_", "") + f"_{index}" * (width > 1)
        for key, width in plan.parts.items()
        for index in range(width)
    ]


def columns(
    plan: Plan, episode: Episode, frames: np.ndarray, near: np.ndarray
) -> dict[str, Signal]:
    """Float32 rows by feature. A mask has one column, or one for each point or value."""

    def read(key: str, width: int) -> Signal:
        if key not in episode:
            blank = poses.IDENTITY if keys.info(key).kind == "pose" else np.zeros(width)
            groups = hand.NUM_KEYPOINTS if keys.info(key).kind == "keypoints" else 1
            return Signal(np.tile(blank, (len(frames), 1)), np.zeros((len(frames), groups), bool))
        values, valid = (part[frames].reshape(len(frames), -1) for part in episode.signal(key))
        return Signal(values, valid & near[:, None])

    def state(key: str, width: int, ahead: int = 0) -> Signal:
        """Zeros for what the episode never shows."""
        if not is_seen(episode, key):
            return Signal(np.zeros((len(frames), width)), np.zeros((len(frames), 1), bool))
        rows = np.arange(len(frames)) + ahead
        at = np.minimum(rows, len(frames) - 1)
        values, valid = bridged(episode, key, frames[at])
        return Signal(values, (valid & near[at] & (rows == at))[:, None])

    def target(key: str, width: int) -> Signal:
        """What was commanded or, failing that, what was measured a row later."""
        command = key.replace("obs_", "cmd_")
        return state(command, width) if command in episode else state(key, width, ahead=1)

    found = {SIGNALS + key: read(key, width) for key, width in plan.widths.items()}
    for name, get in ((STATE, state), (ACTION, target)):
        if plan.space == "joints":
            found[name] = _side_by_side([get(key, width) for key, width in plan.parts.items()])
        elif plan.space != "none":
            found[name] = _pose_vectors(plan, episode, frames, get)
    return {name: Signal(s.values.astype(np.float32), s.valid) for name, s in found.items()}


def _side_by_side(parts: list[Signal]) -> Signal:
    masks = [np.broadcast_to(part.valid, part.values.shape) for part in parts]
    return Signal(np.hstack([part.values for part in parts]), np.hstack(masks))


def _pose_vectors(plan: Plan, episode: Episode, frames: np.ndarray, get: Any) -> Signal:
    shape, parts = layout(plan), []
    for side in SIDES:
        pose, valid = get(f"{side}.obs_ee_pose", 7)
        seen = pose.any()
        if plan.space == "camera" and episode.embodiment.is_human and keys.HEAD not in episode:
            valid = np.zeros_like(valid)
        elif plan.space == "camera" and side in episode.embodiment.sides and seen:
            camera, tracked = (part[frames] for part in episode.camera_pose(side))
            pose, valid = poses.compose(poses.inverse(camera), pose), valid & tracked[:, None]
        axes = poses.quat_to_matrix(pose[:, 3:]) if seen else np.zeros((len(pose), 3, 3))
        parts.append(Signal(np.hstack([pose[:, :3], axes[..., 0], axes[..., 1]]), valid))
        if shape.hand_width:
            parts.append(get(f"{side}.obs_{shape.hand}", shape.hand_width))
    return _side_by_side(parts)


def tasks(episode: Episode, frames: np.ndarray) -> list[str]:
    """LeRobot has one text a frame: that of the shortest span on it, else the episode's."""
    facts = episode.metadata
    whole = facts.task_description or facts.task.replace("_", " ")
    texts = np.array([encodable(whole)], object).repeat(len(episode))
    for span in sorted(episode.annotations, key=lambda span: span.start - span.end):
        if span.text:
            texts[span.start : span.end] = encodable(span.text)
    return texts[frames].tolist()


def note(plan: Plan, episode: Episode, frames: np.ndarray) -> dict[str, Any]:
    """What LeRobot has no place for. Nothing here says who recorded the episode."""
    facts = episode.metadata
    extra = {key: facts.extra[key] for key in _KEPT_EXTRAS if key in facts.extra}
    facts = replace(facts, operator="", recording=facts.recording or episode.id, extra=extra)
    spans = []
    for span in episode.annotations:
        start, end = np.searchsorted(frames, [span.start, span.end]).tolist()
        if start < end:
            spans.append(
                (span.text, start, end, {k: span.extra[k] for k in _KEPT_EXTRAS if k in span.extra})
            )
    signals = {
        key: {"source": SIGNALS + key, "valid": VALID + SIGNALS + key}
        | ({"rotation": "wxyz"} if keys.info(key).kind == "pose" else {})
        for key in plan.widths
        if key in episode
    }
    mapping = {
        "embodiment": episode.embodiment.name,
        "fps": plan.fps,
        "cameras": {camera: IMAGES + camera for camera in plan.cameras},
        "signals": signals,
        "intrinsics": _intrinsics(plan, episode),
        "extrinsics": {side: T.tolist() for side, T in extrinsics(episode).items()},
    }
    source = {"episode": episode.id, "frames": [int(frames[0]), int(frames[-1]) + 1]}
    return {
        **source,
        "space": plan.space,
        "metadata": asdict(facts),
        "spans": spans,
        "mapping": mapping,
    }


def _intrinsics(plan: Plan, episode: Episode) -> dict[str, Any]:
    return {
        camera: pinhole_fields(cameras.rescale(K, episode.image_size(camera), size), size)
        for camera, size in plan.cameras.items()
        if (K := episode.intrinsics(camera)) is not None
    }
