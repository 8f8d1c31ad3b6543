"""Writing other spans into an episode's folder."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from egoverse.episode import Episode, Span, keys
from egoverse.episode.writer import write_annotations


def in_seconds(spans: Sequence[Span], fps: float) -> tuple[dict[str, Any], ...]:
    """As a job keeps them, so that they outlast a conversion at another rate."""
    return tuple(
        {"text": s.text, "start_s": s.start / fps, "end_s": s.end / fps, "extra": dict(s.extra)}
        for s in spans
    )


def in_frames(kept: Sequence[dict[str, Any]], episode: Episode) -> list[Span]:
    def frame(seconds: float) -> int:
        return min(round(seconds * episode.fps), episode.num_frames)

    return [Span(s["text"], frame(s["start_s"]), frame(s["end_s"]), s["extra"]) for s in kept]


def current(row: Mapping[str, Any], episode: Episode) -> list[Span]:
    """An episode's spans or, if its files have none, those that its registry lists."""
    listed = [
        {"text": s["label"], "start_s": s["start_seconds"], "end_s": s["end_seconds"], "extra": {}}
        for s in row["segments"] or ()
    ]
    return list(episode.annotations) or [
        s for s in in_frames(listed, episode) if 0 <= s.start < s.end
    ]


def write_spans(episode: Episode, spans: Sequence[Span], folder: Path) -> None:
    """Write the files of `episode` that differ when it has these spans."""
    group = json.loads(episode.files.read("zarr.json"))
    inclusive = episode.embodiment.rig == "scale"  # its readers add one to each end
    shutil.rmtree(folder / keys.ANNOTATIONS, ignore_errors=True)
    written = write_annotations(folder, (replace(s, end=s.end - inclusive) for s in spans))
    features = group["attributes"]["features"]
    features[keys.ANNOTATIONS] = features.get(keys.ANNOTATIONS, written) | {"shape": [len(spans)]}
    group.pop("consolidated_metadata", None)  # it would describe the old array
    (folder / "zarr.json").write_text(json.dumps(group))
