"""Predicted against true trajectories, drawn on the front pictures."""

import logging
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np

from egoverse.atomic import atomic
from egoverse.data import Batch, EgoVerseDataset
from egoverse.embodiments import SIDES
from egoverse.episode import Episode, keys
from egoverse.episode.overlay import Colour, draw_path
from egoverse.geometry import cameras, poses

log = logging.getLogger(__name__)

TRUE, PREDICTED = (60, 255, 90), (255, 70, 230)
_TILE, _CAPTION = (480, 360), 24


def write_sheet(
    dataset: EgoVerseDataset, rows: Sequence[tuple[Batch, np.ndarray]], folder: Path, split: str
) -> Path | None:
    """A PNG with a row for each episode's batch and its predictions, unless none can be drawn."""
    strips = []
    for batch, predicted in rows:
        episode = dataset.episode(batch["episode"][0])
        if keys.FRONT not in episode.cameras or (K := episode.intrinsics()) is None:
            log.info("Episode %s has no calibrated front camera to draw on", episode.id)
            continue
        K = cameras.rescale(K, episode.image_size(), _TILE)
        tiles = [
            _tile(dataset, episode, K, batch, row, chunk) for row, chunk in enumerate(predicted)
        ]
        strips.append(np.hstack(tiles))
    if not strips:
        return None
    width = max(strip.shape[1] for strip in strips)
    legend = _caption(f"{dataset.embodiment.name}, {split}: the next {dataset.window_s:g} s", width)
    _write(legend, "true", width - 150, TRUE)
    _write(legend, "predicted", width - 100, PREDICTED)
    strips = [np.pad(strip, ((0, 0), (0, width - strip.shape[1]), (0, 0))) for strip in strips]
    path = folder / f"{quote(dataset.embodiment.name, safe='')}-{split}.png"
    with atomic(path) as draft:
        draft.write_bytes(
            cv2.imencode(".png", np.vstack([legend, *strips])[..., ::-1])[1].tobytes()
        )
    return path


def _tile(
    dataset: EgoVerseDataset,
    episode: Episode,
    K: np.ndarray,
    batch: Batch,
    row: int,
    predicted: np.ndarray,
) -> np.ndarray:
    frame = int(batch["frame"][row])
    rgb = cv2.resize(episode.image(frame), _TILE, interpolation=cv2.INTER_AREA)
    for side in SIDES:
        x = dataset.layout.columns.index(f"{side}.x")
        valid = (batch["mask"][row, :, x] & batch["state_mask"][row, x]).numpy()
        for chunk, colour in ((batch["actions"][row].numpy(), TRUE), (predicted, PREDICTED)):
            points = chunk[valid, x : x + 3].astype(np.float64)
            if dataset.frame == "base" and len(points):
                T_base_camera, known = episode.camera_pose(side)
                points = poses.apply(poses.inverse(T_base_camera[frame]), points)
                points = points if known[frame] else points[:0]
            draw_path(rgb, K, points, colour)
    return np.vstack([_caption(f"{episode.id[:36]}, frame {frame}", _TILE[0]), rgb])


def _caption(text: str, width: int) -> np.ndarray:
    strip = np.zeros((_CAPTION, width, 3), np.uint8)
    _write(strip, text, 4, (255, 255, 255))
    return strip


def _write(strip: np.ndarray, text: str, x: int, colour: Colour) -> None:
    cv2.putText(strip, text, (x, 17), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour, 1, cv2.LINE_AA)
