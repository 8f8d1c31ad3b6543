"""Mappings for the robot layouts that are recognised without a mapping file."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from egoverse.embodiments import SIDES, Embodiment, published
from egoverse.episode import keys
from egoverse.episode.names import slug
from egoverse.formats.lens import pinhole_fields
from egoverse.formats.mapping import MAPPING_FILE
from egoverse.formats.screws import VIPERX_300

ARM_WIDTH = 7
"""Six joints and a gripper."""

_FRONT_WORDS = ("front", "high", "top", "head", "base", "main")
_EVA_TOOL_RPY_DEG = (-90, 0, -90)
_FAMILIES = {
    "aloha": ("aloha", "aloha2", "aloha_2", "mobile_aloha"),
    published.EVA: (published.EVA,),
}
_ASSUMED = {
    "aloha": "ALOHA's layout is taken to mean ViperX 300 arms at 50 Hz",
    published.EVA: "Eva's layout is taken to mean the published rig's ARX5 arms and calibration",
}


def name_cameras(names: Iterable[str]) -> dict[str, str]:
    """The source's cameras by our names. Depth pictures are left out."""
    short = {
        name: slug(re.sub(r"^(.*/|observation\.(images\.)?|video\.)", "", name))
        for name in names
        if "depth" not in name.lower()
    }

    def rank(name: str) -> tuple[bool, int]:
        words = [i for i, word in enumerate(_FRONT_WORDS) if word in short[name].lower()]
        return "wrist" in short[name].lower(), min(words, default=len(_FRONT_WORDS))

    cameras: dict[str, str] = {}
    for name in sorted(short, key=rank):
        wrists = [f"{s}_wrist" for s in SIDES if s in short[name].lower() and rank(name)[0]]
        choices = [keys.FRONT, *wrists, short[name], f"camera_{len(cameras)}"]
        cameras[next(choice for choice in choices if choice and choice not in cameras)] = name
    return cameras


def _sides(width: int, cameras: Mapping[str, str]) -> Sequence[str]:
    """A single arm is the right one, unless only a left wrist has a camera."""
    if width == 2 * ARM_WIDTH:
        return SIDES
    return ["left"] if "left_wrist" in cameras and "right_wrist" not in cameras else ["right"]


def _arm_signals(
    arrays: Mapping[str, str], sides: Sequence[str], grippers: Mapping[str, Any]
) -> dict[str, Any]:
    signals: dict[str, Any] = {}
    for index, side in enumerate(sides):
        start, end = ARM_WIDTH * index, ARM_WIDTH * index + 6
        for name, array in arrays.items():
            role, _, kind = name.partition("_")
            signals[f"{side}.{name}"] = {"source": f"{array}[{start}:{end}]"}
            if kind == "ee_pose":
                signals[f"{side}.{name}"] |= {"rotation": "ypr", "tool_rpy_deg": _EVA_TOOL_RPY_DEG}
            if kind == "joints" or f"{role}_joints" not in arrays:
                gripper = {"source": f"{array}[{end}]", **grippers.get(role, {})}
                signals[f"{side}.{role}_gripper"] = gripper
    return signals


def own_rig(layout: dict[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Another robot may share a layout, but not its arms or its calibration."""
    named = Embodiment.parse(str(options.get("embodiment", layout["embodiment"])))
    if named.family in _FAMILIES[layout["embodiment"]]:
        return layout
    return {k: v for k, v in layout.items() if k not in ("kinematics", "intrinsics", "extrinsics")}


def assumed(layout: Mapping[str, Any], options: Mapping[str, Any]) -> str:
    """For a recognised layout, unless the mapping says whose it is."""
    if "embodiment" not in layout or options.keys() & {"robot", "embodiment"}:
        return ""
    return (
        f"{_ASSUMED[layout['embodiment']]}. For another robot, name its config as `robot` in "
        f"{MAPPING_FILE}, and add the files again"
    )


def aloha(state: str, action: str | None, width: int, cameras: Mapping[str, str]) -> dict[str, Any]:
    arrays = {"obs_joints": state} | ({"cmd_joints": action} if action else {})
    return {
        "embodiment": "aloha",
        "fps": 50,
        "signals": _arm_signals(arrays, _sides(width, cameras), {}),
        "kinematics": dict.fromkeys(SIDES, VIPERX_300),
    }


def eva(
    arrays: Mapping[str, str], width: int, cameras: Mapping[str, str], metres: Iterable[str]
) -> dict[str, Any]:
    """`arrays` is by signal name. `metres` has the roles whose gripper is in metres."""
    closed, opened = published.EVA_GRIPPER_M
    grippers = {role: {"closed": closed, "open": opened} for role in metres}
    size, K = published.FRONT_CAMERAS[published.EVA]
    layout = {
        "embodiment": published.EVA,
        "fps": 30,
        "signals": _arm_signals(arrays, _sides(width, cameras), grippers),
        "zeros_are_missing": True,
        "intrinsics": {keys.FRONT: pinhole_fields(K, size)},
        "extrinsics": published.EVA_T_BASE_CAMERA,
    }
    if any(f"{r}_joints" in arrays and f"{r}_ee_pose" not in arrays for r in ("obs", "cmd")):
        layout["kinematics"] = _arx5()
    return layout


@cache
def _arx5() -> dict[str, Any]:
    from egoverse.embodiments.robot import load_robot
    from egoverse.formats.screws import measure

    return dict.fromkeys(SIDES, measure(load_robot("a").arm("left")))
