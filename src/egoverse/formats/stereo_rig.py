"""A folder with two videos, their Kalibr calibration and, if there is an IMU, its table."""

import re
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt

from egoverse.config import Config, read_yaml
from egoverse.episode import Metadata, calibration
from egoverse.episode.video_read import SUFFIXES, open_video
from egoverse.errors import DataError
from egoverse.formats import from_pixels
from egoverse.formats.lens import Lens
from egoverse.formats.mapping import parse_mapping
from egoverse.formats.source import Recording
from egoverse.formats.tables import open_table
from egoverse.paths import is_dir

NAME = "stereo_rig"
VERSION = 1

_SIDES = (("left", "cam0"), ("right", "cam1"))
_TIMES = (
    "time_s",
    "time",
    "t",
    "timestamp",
    "timestamp_s",
    "timestamp_ns",
    "timestamp_us",
    "timestamp_ms",
)
_GYROS = ("g{}", "gyro_{}", "omega_{}", "w{}", "w_rs_s_{}_rad_s_1")
_ACCELS = ("a{}", "accel_{}", "acc_{}", "alpha_{}", "a_rs_s_{}_m_s_2")
_RATES_HZ = (20, 10_000)

Row = tuple[float, float, float, float]


class Settings(from_pixels.Settings):
    depth: bool = False
    first_frame_s: float | None = None
    """The time of the first frame on the IMU table's clock, in seconds."""


class _Camera(Config):
    """The part of a Kalibr camera that is used."""

    camera_model: Literal["pinhole"]
    resolution: tuple[PositiveInt, PositiveInt]
    intrinsics: Row
    distortion_model: Literal["equidistant", "equi", "radtan", "none"]
    distortion_coeffs: tuple[float, ...] = ()
    T_cn_cnm1: tuple[Row, Row, Row, Row] | None = None
    T_cam_imu: tuple[Row, Row, Row, Row] | None = None
    timeshift_cam_imu: float = 0.0

    def lens(self, origin: object) -> Lens:
        names = ("width", "height", "fx", "fy", "cx", "cy")
        values = dict(zip(names, self.resolution + self.intrinsics, strict=True))
        model = "fisheye" if self.distortion_model.startswith("equi") else "pinhole"
        return Lens.parse({**values, "model": model, "distortion": self.distortion_coeffs}, origin)


def find(path: Path, options: Mapping[str, Any]) -> Iterator[Recording]:
    if not is_dir(path):
        return
    files = [file for file in sorted(path.iterdir()) if not file.name.startswith(".")]
    videos = [
        [f for f in files if f.suffix.lower() in SUFFIXES and f.stem.lower() in names]
        for names in _SIDES
    ]
    chains = [f for f in files if re.fullmatch(r".*camchain.*\.ya?ml", f.name.lower())]
    if not (all(videos) or (chains and any(videos))):
        return
    tables = [f for f in files if f.name.lower().startswith("imu") and f.suffix.lower() == ".csv"]
    parts = {
        "left video (left.mp4 or cam0.mp4)": videos[0],
        "right video (right.mp4 or cam1.mp4)": videos[1],
        "Kalibr calibration (camchain*.yaml)": [f for f in chains if "imucam" in f.name] or chains,
    } | ({"IMU table": tables} if tables else {})
    for what, found in parts.items():
        if len(found) != 1:
            raise DataError(f"a stereo recording needs one {what}, but this has {len(found)}")
    yield Recording(
        NAME,
        path,
        tuple(found[0].name for found in parts.values()),
        recorded_at=open_video(videos[0][0]).recorded_at,
        embodiment=from_pixels.EMBODIMENT,
        metadata=Metadata(rig="stereo"),
        options=parse_mapping(Settings, options).model_dump(mode="json", exclude_defaults=True),
    )


def convert(recording: Recording, out: Path, metadata: Metadata) -> None:
    from egoverse.tracking.footage import Footage
    from egoverse.tracking.imu import Imu
    from egoverse.tracking.rehearsal import check_pair, with_imu_in_step

    settings = parse_mapping(Settings, recording.options)
    left, right, chain, *table = (recording.root / name for name in recording.files)
    videos, (first, second) = (open_video(left), open_video(right)), read_chain(chain)
    lenses = [from_pixels.optics(c.lens(chain), videos[0].size_wh) for c in (first, second)]
    imu = None
    if table:
        rows = read_imu(table[0], settings.first_frame_s)
        T_imu_camera = np.linalg.inv(_transform(first.T_cam_imu, f"{chain}: cam0.T_cam_imu"))
        imu = Imu(rows[:, 0] - first.timeshift_cam_imu, rows[:, 1:4], rows[:, 4:], T_imu_camera)
    T_left_right = np.linalg.inv(_transform(second.T_cn_cnm1, f"{chain}: cam1.T_cn_cnm1"))
    footage = Footage.pair(videos, lenses, T_left_right, imu)
    check_pair(footage)
    footage = with_imu_in_step(footage)
    from_pixels.write_tracked(footage, "calibration", settings, out, metadata, settings.depth)


def read_chain(path: Path) -> list[_Camera]:
    values, found = read_yaml(path), []
    for name in ("cam0", "cam1"):
        if not isinstance(camera := values.get(name), dict):
            raise DataError(f"{path} has no camera {name}")
        used = {key: value for key, value in camera.items() if key in _Camera.model_fields}
        found.append(_Camera.parse(used, f"{path}: {name}"))
    return found


def _transform(rows: tuple[Row, ...] | None, what: str) -> np.ndarray:
    if rows is None:
        raise DataError(f"{what} is missing")
    try:
        return calibration.check_extrinsics(rows)
    except DataError as error:
        raise DataError(f"{what}: {error}") from None


def read_imu(path: Path, first_frame_s: float | None) -> np.ndarray:
    """(N, 7): seconds since the first frame, turn rates and accelerations."""
    choices: list[list[tuple[str, ...]]] = [[(name,) for name in _TIMES]]
    choices += [[tuple(map(form.format, "xyz")) for form in forms] for forms in (_GYROS, _ACCELS)]
    known = [name for groups in zip_longest(*choices, fillvalue=()) for name in sum(groups, ())]
    with open_table(path, known) as table:
        picked = [next((g for g in c if set(g) <= set(table.columns)), c[0]) for c in choices]
        rows = np.concatenate([np.zeros((0, 7)), *table.numbers(sum(picked, ()))])
    if len(odd := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
        raise DataError(f"{path} lacks a value in its sample {odd[0] + 1}")
    step = np.median(np.diff(rows[:, 0])) if len(rows) > 1 else 0
    # The units are a thousand times apart and an IMU's rates are not, so only one can fit.
    units = [u for u in (1, 1e-3, 1e-6, 1e-9) if 1 / _RATES_HZ[1] <= step * u <= 1 / _RATES_HZ[0]]
    if not units:
        raise DataError(
            f"the times in {path} must rise, {_RATES_HZ[0]} to {_RATES_HZ[1]:,} a second"
        )
    rows[:, 0] *= units[0]
    if first_frame_s is None:
        first_frame_s = 0.0 if rows[0, 0] < 0.5 else rows[0, 0]
    rows[:, 0] -= first_frame_s
    return rows
