"""MediaPipe's networks, run on LiteRT: where their files come from, and their box outputs."""

import hashlib
import http.client
import logging
import os
import urllib.request
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from scipy.special import expit

from egoverse import settings
from egoverse.atomic import atomic
from egoverse.errors import EgoVerseError
from egoverse.extras import needs_extra
from egoverse.paths import is_file, user_path

log = logging.getLogger(__name__)

FOLDER_VARIABLE = "EGOVERSE_MODELS"
PUBLISHED_AT = "https://storage.googleapis.com/mediapipe-models"
_MAX_BYTES = 32 << 20


class ModelError(EgoVerseError, OSError):
    """A model is missing or damaged. That is no fault of a recording, so its job is tried again."""


@dataclass(frozen=True)
class Model:
    published: str
    """Its file, or the zip that holds it, below `PUBLISHED_AT`."""
    names: tuple[str, ...]
    """Its name as published, then its name in the makers' Python package."""
    outputs: tuple[int, ...]
    """How many values each output has, in rising order."""
    sha256: str = ""
    """Of the published file, where it is known."""


_HANDS = "hand_landmarker/hand_landmarker/float16/1/hand_landmarker.task"
_HANDS_SHA256 = "fbc2a30080c3c557093b5ddfc334698132eb341044ccee322ccf8bcf3607cde1"
PALM = Model(
    _HANDS, ("hand_detector.tflite", "palm_detection_full.tflite"), (2016, 2016 * 18), _HANDS_SHA256
)
LANDMARKS = Model(
    _HANDS,
    ("hand_landmarks_detector.tflite", "hand_landmark_full.tflite"),
    (1, 1, 63, 63),
    _HANDS_SHA256,
)
FACE = Model(
    "face_detector/blaze_face_full_range/float16/1/blaze_face_full_range.tflite",
    ("blaze_face_full_range.tflite", "face_detection_full_range_sparse.tflite"),
    (2304, 2304 * 16),
)


def model_bytes(model: Model) -> bytes:
    """From the folder that `EGOVERSE_MODELS` names, or else downloaded once into the cache."""
    folder = _folder()
    for name in model.names:
        if is_file(folder / name):
            return _read(folder / name)
    path = folder / Path(model.published).name
    if not is_file(path):
        if os.environ.get(FOLDER_VARIABLE):
            raise ModelError(f"the models folder {folder} lacks {path.name} or {model.names[-1]}")
        _download(model, path)
    if path.suffix == ".tflite":
        return _read(path)
    try:
        with zipfile.ZipFile(path) as archive, archive.open(model.names[0]) as file:
            return file.read(_MAX_BYTES)
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, RuntimeError, OSError, ValueError):
        raise ModelError(f"{path} is damaged, or holds no {model.names[0]}") from None


def _folder() -> Path:
    named = os.environ.get(FOLDER_VARIABLE)
    return user_path(named) if named else settings.cache_dir("models")


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_BYTES)


def _download(model: Model, path: Path) -> None:
    address = f"{PUBLISHED_AT}/{model.published}"
    advice = f"; put the file in a folder, and name that folder in {FOLDER_VARIABLE}"
    log.info("downloading %s", address)
    try:
        with urllib.request.urlopen(address, timeout=30) as response:
            data = response.read(_MAX_BYTES)
            cut_short = bool(response.length)
    except (OSError, http.client.HTTPException) as error:
        raise ModelError(f"cannot download {address} ({error}){advice}") from None
    if model.sha256:
        right = hashlib.sha256(data).hexdigest() == model.sha256
    else:
        right = data[4:8] == b"TFL3" and not cut_short
    if not right:
        raise ModelError(f"{address} did not give the expected model{advice}")
    with atomic(path) as draft:
        draft.write_bytes(data)


class Network:
    """Takes a square RGB picture of `size` pixels, and gives its outputs in order of name."""

    def __init__(self, model: Model, darkest: float = 0.0) -> None:
        """`darkest` is the input value of black; white is 1."""
        with needs_extra("track"):
            from ai_edge_litert.interpreter import Interpreter

        content = model_bytes(model)
        what = f"the model {' or '.join(model.names)} in {_folder()}"
        try:
            self._net = Interpreter(model_content=content, num_threads=1)
            self._net.allocate_tensors()
            (source,) = self._net.get_input_details()
            outputs = sorted(self._net.get_output_details(), key=lambda output: output["name"])
        except (ValueError, RuntimeError) as error:
            raise ModelError(f"{what} is damaged: {error}") from None
        if tuple(sorted(output["shape"].prod() for output in outputs)) != model.outputs:
            raise ModelError(f"{what} is another network")
        self.size, self._input, self._darkest = int(source["shape"][1]), source["index"], darkest
        self._outputs = [output["index"] for output in outputs]

    def __call__(self, rgb: np.ndarray) -> list[np.ndarray]:
        scaled = rgb[None] * np.float32((1 - self._darkest) / 255) + np.float32(self._darkest)
        self._net.set_tensor(self._input, scaled)
        self._net.invoke()
        return [self._net.get_tensor(index)[0].astype(np.float64) for index in self._outputs]


class BoxNetwork(Network):
    """A single-shot detector, whose anchors are given as (stride, anchors in a cell)."""

    def __init__(self, model: Model, layers: list[tuple[int, int]], darkest: float = 0.0) -> None:
        super().__init__(model, darkest)
        self._anchors = np.array(
            [
                (x + stride / 2, y + stride / 2)
                for stride, count in layers
                for y in range(0, self.size, stride)
                for x in range(0, self.size, stride)
                for _ in range(count)
            ]
        )

    def boxes(self, rgb: np.ndarray, min_score: float) -> np.ndarray:
        """(N, 2 + points, 2), best first: each box's centre, size and points, in pixels."""
        logits, values = sorted(self(rgb), key=np.size)
        scores = expit(logits[:, 0])
        kept = np.flatnonzero(scores >= min_score)
        found = values[kept].reshape(len(kept), values.shape[1] // 2, 2)
        found[:, np.arange(found.shape[1]) != 1] += self._anchors[kept, None]
        corners = np.hstack([found[:, 0] - found[:, 1] / 2, found[:, 1]])
        best = cv2.dnn.NMSBoxes(corners.tolist(), scores[kept].tolist(), 0.0, 0.3)
        return found[np.asarray(best, int)]
