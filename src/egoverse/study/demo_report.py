"""The demo's report: one HTML file that needs no network and no other file."""

import base64
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import av

from egoverse.db import Selection
from egoverse.episode import pictures
from egoverse.episode.overlay import write_overlay
from egoverse.study import charts
from egoverse.study.pages import write_page

_CLIPS = 4


def write_report(
    out: Path,
    report: Mapping[str, Any],
    data: Mapping[str, Selection],
    history: Sequence[Mapping[str, Any]],
) -> None:
    losses = {
        name: {row["step"]: row["loss"][name] for row in history} for name in history[0]["loss"]
    }
    filmed = [row for row in report["rollouts"] if row["video"]]
    write_page(
        out / "report.html",
        "demo_report.html",
        report=report,
        films=[(row, _embed(out / "rollouts" / row["video"])) for row in filmed],
        clips={name: _clips(selection) for name, selection in data.items()},
        losses=charts.lines(losses, "Step", "Loss", log_y=True, width=10),
    )


def _clips(selection: Selection) -> list[dict[str, str]]:
    """The first episodes, with what the catalog knows of the hands drawn on them."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{i}.mp4") for i in range(min(len(selection), _CLIPS))]
        for i, path in enumerate(paths):
            write_overlay(selection.open(i), path)
        return [_embed(path) for path in paths]


def _embed(video: Path) -> dict[str, str]:
    """Data addresses of a video, and of a still for where it cannot play."""
    with av.open(str(video)) as container:
        container.seek((container.duration or 0) // 5)
        still = pictures.encode(next(container.decode(video=0)).to_ndarray(format="rgb24"))
    return {
        "src": "data:video/mp4;base64," + base64.b64encode(video.read_bytes()).decode(),
        "poster": "data:image/jpeg;base64," + base64.b64encode(still).decode(),
    }
