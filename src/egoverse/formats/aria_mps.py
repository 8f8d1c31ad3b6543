"""Meta's Machine Perception Services (MPS): finding and reading its files, and asking for them.

The makers' readers hold a whole file in memory, and a trajectory has a thousand rows a second, so
the files are streamed here.
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from egoverse.embodiments import SIDES
from egoverse.errors import DataError
from egoverse.formats.tables import open_table
from egoverse.formats.timeline import Segments
from egoverse.paths import is_file

PROGRAM = "aria_mps"
SLAM, HANDS, GAZE = "slam", "hand_tracking", "eye_gaze"
FILES = {
    SLAM: ("closed_loop_trajectory.csv",),
    HANDS: ("hand_tracking_results.csv", "wrist_and_palm_poses.csv"),
    GAZE: ("personalized_eye_gaze.csv", "general_eye_gaze.csv", "generalized_gaze.csv"),
}
"""By feature, best first."""

_TIME = "tracking_timestamp_us"
_TIMEOUT_S = 24 * 3600


def output_folder(vrs: Path) -> Path:
    return vrs.with_name(f"mps_{vrs.stem}_vrs")


def find_files(vrs: Path) -> dict[str, Path]:
    """By feature. A recording that is alone in its folder may have them loose, or under `mps`."""
    folders = [output_folder(vrs)]
    if not any(other != vrs for other in vrs.parent.glob("[!.]*.vrs")):
        folders += [vrs.parent / "mps", vrs.parent]
    found = {}
    for feature, names in FILES.items():
        places = [place for folder in folders for place in (folder / feature, folder)]
        paths = (place / name for name in names for place in places)
        if not failure(vrs, feature) and (path := next(filter(is_file, paths), None)):
            found[feature] = path
    return found


def status(vrs: Path, feature: str) -> str:
    """What the feature's summary says, or nothing if there is no whole summary."""
    try:
        summary = json.loads((output_folder(vrs) / feature / "summary.json").read_bytes())
        return str(summary.get("status", "SUCCESS")).upper()
    except (OSError, ValueError, AttributeError, RecursionError):
        return ""


def failure(vrs: Path, feature: str) -> str:
    said = status(vrs, feature)
    return "" if said in ("", "SUCCESS", "WARNING") else said


def request(recordings: Sequence[Path]) -> str:
    """Run the makers' program once for all. Returns what went wrong, if anything did.

    It uses the login that it has saved, so no password is ever seen here.
    """
    if (program := shutil.which(os.environ.get("EGOVERSE_ARIA_MPS") or PROGRAM)) is None:
        return f"{PROGRAM} is not installed here; it comes with the package projectaria-mps"
    command = [program, "single", "--no-ui", "--retry-failed"]
    command += [word for path in recordings for word in ("-i", str(path.absolute()))]
    command += ["--features", *(feature.upper() for feature in FILES)]
    with tempfile.TemporaryFile() as output:
        try:
            code = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=_TIMEOUT_S,
                start_new_session=True,  # without a terminal, it cannot wait at a prompt
                check=False,
            ).returncode
        except subprocess.TimeoutExpired:
            return f"{PROGRAM} did not finish in {_TIMEOUT_S // 3600} hours"
        output.seek(max(output.seek(0, os.SEEK_END) - 300, 0))
        last = output.read().decode(errors="replace").strip().rpartition("\n")[2]
    return f"{PROGRAM} ended with status {code}: {last}" if code else ""


def pose_rows(path: Path, worlds: Segments) -> Iterator[np.ndarray]:
    """As `Vrs.pose_rows`. The columns of the place on Earth are not read."""
    names = [f"{part}_world_device" for part in ("tx", "ty", "tz", "qw", "qx", "qy", "qz")]
    with open_table(path, [_TIME, *names]) as table:
        for block in table.numbers([_TIME, *names, "graph_uid"], {"graph_uid": worlds.number}):
            block[:, 0] /= 1e6
            yield block


def hand_rows(path: Path) -> Iterator[np.ndarray]:
    """As `Vrs.hand_rows`."""
    names = [_TIME]
    for side in SIDES:
        names.append(f"{side}_tracking_confidence")
        names += [f"t{a}_{side}_landmark_{point}_device" for point in range(21) for a in "xyz"]
    with open_table(path, names) as table:
        if not {*names, "tx_left_device_wrist"} <= set(table.columns):
            raise DataError(
                f"{path.name} has an obsolete MPS layout; run {PROGRAM} again with --force for "
                f"a {FILES[HANDS][0]} with 21 landmarks and wrist poses"
            )
        for block in table.numbers(names):
            block[:, 0] /= 1e6
            yield block


def gaze_rows(path: Path) -> Iterator[np.ndarray]:
    """Blocks of time, yaw, pitch and depth, which is zero where MPS gives none."""
    with open_table(path, [_TIME, "pitch_rads_cpf", "depth_m"]) as table:
        eyes = ("left_", "right_") if "left_yaw_rads_cpf" in table.columns else ("", "")
        yaws = [f"{eye}yaw_rads_cpf" for eye in eyes]
        for block in table.numbers([_TIME, *yaws, "pitch_rads_cpf", "depth_m"]):
            yaw = np.arctan(np.tan(block[:, 1:3]).mean(axis=1))  # from between the eyes
            yield np.c_[block[:, 0] / 1e6, yaw, block[:, 3], np.nan_to_num(block[:, 4], posinf=0)]
