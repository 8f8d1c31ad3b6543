"""Writing the episode that a `RobotMapping` describes."""

import logging
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from egoverse.embodiments import SIDES, Embodiment
from egoverse.embodiments.robot import RobotConfig, load_robot, robot_file
from egoverse.episode import EpisodeWriter, Metadata, Span, keys, pictures
from egoverse.episode.video_read import stored_size, usual_rate
from egoverse.errors import DataError, UsageError
from egoverse.formats import screws
from egoverse.formats.columns import Block, RobotMapping
from egoverse.formats.hands import add_hand
from egoverse.formats.lens import pinhole_fields
from egoverse.formats.mapping import parse_mapping
from egoverse.formats.source import counted
from egoverse.geometry import cameras, poses
from egoverse.paths import user_path

log = logging.getLogger(__name__)

Picture = np.ndarray | bytes
_ROLES = ("obs", "cmd")
_JPEG, _PNG = b"\xff\xd8", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def resolve(options: Mapping[str, Any], preset: Mapping[str, Any]) -> RobotMapping:
    """A mapping file over a preset, with what it needs from a robot's config taken in."""
    mapping = parse_mapping(RobotMapping, options, preset)
    if mapping.robot is None:
        return mapping
    name = mapping.robot
    path = Path(options.get("origin", "")).parent / user_path(name)
    path = robot_file(path if path.suffix else name)
    facts = _robot_facts(path, path.stat().st_mtime_ns)
    values = mapping.model_dump(mode="json")
    given = {key: values[key] for key in facts if key in options and values[key]}
    return RobotMapping.parse({**values, **facts, **given, "robot": None}, path)


@lru_cache(maxsize=8)
def _robot_facts(path: Path, changed_ns: int) -> dict[str, Any]:
    robot = load_robot(path)
    lenses = {
        name: pinhole_fields(cameras.pinhole(*c.intrinsics), c.size)
        for name, c in robot.cameras.items()
        if c.intrinsics
    }
    kinematics = {side: screws.measure(robot.arm(side)).model_dump() for side in robot.sides}
    return {
        "embodiment": robot.family,
        "kinematics": kinematics,
        "intrinsics": lenses,
        "extrinsics": _extrinsics(robot),
    }


def _extrinsics(robot: RobotConfig) -> dict[str, Any]:
    from egoverse.embodiments.kinematics import Kinematics

    if robot.neck:  # its camera moves, so the mapping must give obs_head_pose
        return {}
    kinematics = Kinematics(robot)
    fixed = kinematics.extrinsics(kinematics.home)
    return dict(zip(robot.sides, poses.to_matrix(fixed).tolist(), strict=True))


def write_episode(
    out: Path,
    mapping: RobotMapping,
    metadata: Metadata,
    blocks: Callable[[], Iterable[Block]],
    footage: Mapping[str, Iterable[Picture]],
    spans: Sequence[Span] = (),
) -> None:
    """`blocks` is called twice, since the arms in use and the rate must be known first."""
    sides, times, other_arms = _survey(mapping, blocks())
    if other_arms:
        log.warning(
            "%s: its joints pass the limits of ALOHA's arms, so it gets no poses. In a mapping "
            "file, name the config of its own arms as `robot`",
            out.stem,
        )
        mapping = mapping.model_copy(update={"kinematics": {}})
    fps = mapping.fps or (None if times is None else usual_rate(times))
    if fps is None:
        raise UsageError("the mapping needs `fps` or `times`")
    body = Embodiment.parse(mapping.embodiment)
    arms = f"_{sides[0]}_arm" if len(sides) == 1 else body.arms
    extrinsics = {
        str(name): T for name, T in mapping.extrinsics.items() if name in (*sides, keys.FRONT)
    }
    with EpisodeWriter(out, body.family + arms, fps, metadata, extrinsics=extrinsics) as writer:
        for block in blocks():
            _add_signals(writer, mapping, block, sides)
        if times is not None and np.abs(times - np.arange(len(times)) / fps).max() > 1e-3:
            writer.add_times(times)
        intrinsics = {}
        for camera, frames in footage.items():
            size = _add_pictures(writer, camera, frames, mapping.bgr)
            if size and camera in mapping.intrinsics:
                intrinsics[camera] = mapping.intrinsics[camera].matrix(size)
        writer.intrinsics = intrinsics
        for span in spans:
            writer.add_span(span)


def _survey(
    mapping: RobotMapping, blocks: Iterable[Block]
) -> tuple[list[str], np.ndarray | None, bool]:
    """The arms that are not all zeros, the times since the first frame, and `_beyond_viperx`."""
    used, times, other_arms = set(), [], False
    for block in blocks:
        used |= {keys.split(k)[0] for k, c in mapping.signals.items() if c.raw(block).any()}
        other_arms |= _beyond_viperx(mapping, block)
        if mapping.times:
            times.append(mapping.times.read("", block)[:, 0])
    sides = [side for side in SIDES if side in used]
    if not sides and any(keys.split(key)[0] for key in mapping.signals):
        raise DataError("every arm's values are zeros")
    if not all((np.abs(part) < 1e19).all() for part in times):
        raise DataError("some of its rows have no times")
    return sides, np.concatenate(times) - times[0][0] if times else None, other_arms


def _beyond_viperx(mapping: RobotMapping, block: Block) -> bool:
    """Many other arms are recorded in ALOHA's layout, and nothing but their joints says so."""
    assumed = (
        f"{s}.obs_joints" for s, arm in mapping.kinematics.items() if arm == screws.VIPERX_300
    )
    joints = (mapping.signals[key].read(key, block) for key in assumed if key in mapping.signals)
    return any((np.abs(rows[:, 1:3]) > screws.VIPERX_REACH_RAD).any() for rows in joints)


def _add_signals(
    writer: EpisodeWriter, mapping: RobotMapping, block: Block, sides: Sequence[str]
) -> None:
    wanted = {key: c for key, c in mapping.signals.items() if keys.split(key)[0] in ("", *sides)}
    values = {key: columns.read(key, block) for key, columns in wanted.items()}
    for group in (f"{side}.{role}_" for side in sides for role in _ROLES):
        members = [key for key in wanted if key.startswith(group)]
        if mapping.zeros_are_missing and members:
            idle = ~np.hstack([wanted[key].raw(block) for key in members]).any(axis=1)
            for key in members:
                values[key][idle] = np.nan
                if keys.info(key).kind == "pose":  # no tool is ever at its own base
                    values[key][~wanted[key].raw(block).any(axis=1)] = np.nan
        arm = mapping.kinematics.get(keys.split(group)[0])
        if arm and f"{group}joints" in values and f"{group}ee_pose" not in values:
            joints = values[f"{group}joints"]
            if joints.shape[1] != len(arm.joints):
                raise DataError(
                    f"{group}joints has {joints.shape[1]} columns for {len(arm.joints)} joints"
                )
            values[f"{group}ee_pose"] = arm.forward(joints)
    for key, rows in values.items():
        side, name = keys.split(key)
        valid = wanted[key].measured(block) if key in wanted else None
        derives = not {f"{side}.obs_ee_pose", f"{side}.obs_wrist_pose"} & set(values)
        if name == "obs_keypoints" and derives and rows.shape[1] == keys.info(key).width:
            seen = None if valid is None else valid.reshape(len(rows), -1)
            add_hand(writer, side, rows.reshape(len(rows), -1, 3), seen)
        else:
            writer.add_rows(key, rows, valid)


def _add_pictures(
    writer: EpisodeWriter, camera: str, frames: Iterable[Picture], bgr: bool | str | None
) -> tuple[int, int] | None:
    picture = None
    for picture in counted(_prepared(camera, frames, bgr), None):
        writer.add_image(camera, picture)
    if isinstance(picture, np.ndarray):
        return picture.shape[1], picture.shape[0]
    return None if picture is None else pictures.jpeg_size(picture)


def _decode(data: bytes) -> np.ndarray:
    if data.startswith(_JPEG):
        return pictures.decode(data)
    if not data.startswith(_PNG) or len(data) < len(_PNG) + 8:
        raise DataError("it is neither a JPEG nor a PNG")
    pictures.check_size(*struct.unpack_from(">II", data, len(_PNG)))
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    if (rgb := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is None:
        raise DataError("the PNG is truncated or damaged")
    return rgb


def _prepared(camera: str, frames: Iterable[Picture], bgr: bool | str | None) -> Iterator[Picture]:
    for frame, picture in enumerate(frames):
        exchanged = isinstance(picture, bytes) if bgr == "compressed" else bgr
        if isinstance(picture, bytes):
            if picture.startswith(_JPEG) and not exchanged:
                yield picture
                continue
            try:
                picture = _decode(picture)
            except DataError as error:
                raise DataError(f"camera {camera}, frame {frame}: {error}") from None
        if picture.ndim == 3 and picture.shape[0] == 3 and picture.shape[2] != 3:
            picture = np.ascontiguousarray(picture.transpose(1, 2, 0))
        if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] != 3:
            raise DataError(
                f"camera {camera} has {picture.shape} {picture.dtype}, not H x W x 3 uint8"
            )
        full = pictures.check_size(*picture.shape[1::-1])
        if (size := stored_size(full)) != full:
            picture = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
        yield cv2.cvtColor(picture, cv2.COLOR_BGR2RGB) if exchanged else picture
