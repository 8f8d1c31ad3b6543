"""A robot's demonstration in one HDF5 file: Eva's layout, ALOHA's, or a lab's own."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from egoverse.episode import Metadata, keys
from egoverse.errors import DataError
from egoverse.formats import hdf5, mapped, robot_layouts
from egoverse.formats.columns import Block, RobotMapping
from egoverse.formats.hands import BLOCK_FRAMES
from egoverse.formats.mapping import MAPPING_FILE, parse_mapping
from egoverse.formats.source import Recording, time_in_name
from egoverse.paths import is_file

if TYPE_CHECKING:
    import h5py

NAME = "robot_hdf5"
VERSION = 1

_IMAGES = "observations/images"
_ALOHA_STATE, _ALOHA_ACTION, _ALOHA_BASE = "observations/qpos", "action", "base_action"
_EVA_ARRAYS = {
    "obs_joints": ("observations/joints", "observations/joint_positions"),
    "cmd_joints": ("actions/joints", "action"),
    "obs_ee_pose": ("observations/eepose",),
    "cmd_ee_pose": ("actions/eepose",),
}
_WIDTHS = (robot_layouts.ARM_WIDTH, 2 * robot_layouts.ARM_WIDTH)


def find(path: Path, options: Mapping[str, Any]) -> Iterator[Recording]:
    if path.suffix.lower() not in hdf5.SUFFIXES or not is_file(path):
        return
    with hdf5.open_hdf5(path) as file:
        preset = {"cameras": _cameras(file)}
        if "signals" not in options:
            preset |= robot_layouts.own_rig(_known_layout(file, preset["cameras"]), options)
        mapping = mapped.resolve(options, preset)
        _length(file, mapping)
        if mapping.bgr is None and _from_alohas_recorder(file, mapping):
            raise DataError(
                "ALOHA's own recorder exchanges red and blue in its JPEGs, some of its forks do "
                f"not, and the file does not say which made it. In {MAPPING_FILE}, under "
                "`format: robot_hdf5`, write `bgr: compressed` for ALOHA's own, or `bgr: false`"
            )
    yield Recording(
        NAME,
        path.parent,
        (path.name,),
        recorded_at=time_in_name(path),
        metadata=Metadata(rig=mapping.embodiment),
        options=mapping.model_dump(mode="json", exclude_defaults=True),
        assumed=robot_layouts.assumed(preset, options),
    )


def convert(recording: Recording, out: Path, metadata: Metadata) -> None:
    mapping = parse_mapping(RobotMapping, {**recording.options, "robot": None})
    with hdf5.open_hdf5(recording.path) as file:
        frames = _length(file, mapping)

        def blocks() -> Iterator[Block]:
            arrays = {name: hdf5.numbers(file, name) for name in mapping.arrays}
            for start in range(0, frames, BLOCK_FRAMES):
                yield {name: rows[start : start + BLOCK_FRAMES] for name, rows in arrays.items()}

        footage = {camera: _pictures(file, name) for camera, name in mapping.cameras.items()}
        mapped.write_episode(out, mapping, metadata, blocks, footage)


def _from_alohas_recorder(file: "h5py.File", mapping: RobotMapping) -> bool:
    """It hands the camera's channels to OpenCV as they come, which is RGB with its own cameras."""
    marked = "compress_len" in file or "compress" in file.attrs
    return marked and any(hdf5.dataset(file, name).ndim <= 2 for name in mapping.cameras.values())


def _pictures(file: "h5py.File", name: str) -> Iterator[mapped.Picture]:
    """Raw frames, or encoded ones: padded rows of bytes, or rows of any length."""
    rows = hdf5.dataset(file, name)
    for row in hdf5.each_row(rows):
        yield row if rows.ndim > 2 else np.asarray(row).tobytes()


def _length(file: "h5py.File", mapping: RobotMapping) -> int:
    front = mapping.cameras[keys.FRONT]
    frames = len(hdf5.dataset(file, front))
    for name in (*mapping.cameras.values(), *mapping.arrays):
        if (rows := len(hdf5.dataset(file, name))) != frames:
            raise DataError(f"unequal lengths: {front} has {frames} rows, but {name} has {rows}")
    if not frames:
        raise DataError("it has no frames")
    return frames


def _cameras(file: "h5py.File") -> dict[str, Any]:
    names = hdf5.members(file.get(_IMAGES))
    return robot_layouts.name_cameras(f"{_IMAGES}/{name}" for name in names)


def _known_layout(file: "h5py.File", cameras: Mapping[str, str]) -> dict[str, Any]:
    eva = {
        signal: name
        for signal, names in _EVA_ARRAYS.items()
        if (name := next((name for name in names if name in file), None))
    }
    state = _ALOHA_STATE if _ALOHA_STATE in file else eva.get("obs_joints", eva.get("obs_ee_pose"))
    width = hdf5.numbers(file, state).shape[-1] if state else 0
    if not cameras or width not in _WIDTHS:
        held = ", ".join(hdf5.members(file)[:8])
        raise DataError(
            f"it has neither Eva's nor ALOHA's layout (it holds {held}); "
            f"describe it in a mapping file, {MAPPING_FILE}"
        )
    if state == _ALOHA_STATE:
        action = _ALOHA_ACTION if _ALOHA_ACTION in file else None
        layout = robot_layouts.aloha(state, action, width, cameras)
        if _ALOHA_BASE in file:
            layout["signals"][_ALOHA_BASE] = _ALOHA_BASE
        return layout
    return robot_layouts.eva(eva, width, cameras, _roles_in_metres(file, eva))


def _roles_in_metres(file: "h5py.File", arrays: Mapping[str, str]) -> list[str]:
    """Early recordings measure the gripper in metres, except in `actions/eepose`."""
    grippers = {s: hdf5.numbers(file, name)[..., 6::7] for s, name in arrays.items()}
    commanded, fraction = grippers.get("cmd_joints"), grippers.get("cmd_ee_pose")
    if commanded is not None and fraction is not None and np.array_equal(commanded, fraction):
        return []
    measured = [values for signal, values in grippers.items() if signal != "cmd_ee_pose"]
    if max(np.nanmax(values, initial=0) for values in measured) > 0.1:
        return []
    return ["obs"] if commanded is None else ["obs", "cmd"]
