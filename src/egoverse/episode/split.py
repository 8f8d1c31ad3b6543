"""Cutting a long recording into its demonstrations, each an episode of its own."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from egoverse.episode import activity, calibration, keys
from egoverse.episode.metadata import Span
from egoverse.episode.new_folder import new_folder
from egoverse.episode.reader import Episode
from egoverse.episode.runs import frame_ranges
from egoverse.episode.writer import EpisodeWriter
from egoverse.errors import UsageError
from egoverse.geometry import poses
from egoverse.geometry.resampling import max_gap_s
from egoverse.progress import progress

_MARGIN_S = 0.25
"""So much of an idle stretch stays with the demonstration on each side."""
_MIN_DEMONSTRATION_S = 1.0


def cuts(episode: Episode) -> list[int]:
    """The frames that do not follow on from the one before: breaks, and jumps in time."""
    jumps = np.flatnonzero(np.diff(episode.times_s) > max_gap_s(episode.fps)) + 1
    return sorted({*episode.breaks, *jumps.tolist()})


def between_idle(episode: Episode, idle_s: float) -> list[Span]:
    """The stretches of work between pauses of at least `idle_s`."""
    if not activity.tracked_sides(episode):
        raise UsageError(f"episode {episode.id} has no hand poses, so it needs spans to be split")
    margin = round(min(_MARGIN_S, idle_s / 2) * episode.fps)
    working = ~activity.idle_frames(episode, idle_s)
    return [
        Span("", max(start - margin, 0), min(end + margin, len(episode)))
        for start, end in frame_ranges(working)
        if end - start >= _MIN_DEMONSTRATION_S * episode.fps
    ]


def piece_id(episode: Episode, span: Span) -> str:
    return f"{episode.id}_{span.start:06d}-{span.end:06d}"


def pieces_of(spans: Iterable[Span]) -> list[Span]:
    """The first span of each stretch of frames that is not empty."""
    pieces: dict[tuple[int, int], Span] = {}
    for span in spans:
        pieces.setdefault((span.start, span.end), span)
    return [span for span in pieces.values() if span.start < span.end]


def split_episode(episode: Episode, spans: Sequence[Span], out: Path) -> list[Path]:
    """Write an episode for each span into the new folder `out`, all or none. JPEGs are copied."""
    pieces = {f"{piece_id(episode, s)}.zarr": s for s in pieces_of(spans)}
    if not pieces:
        raise UsageError(f"episode {episode.id} has no demonstration to cut out")
    if odd := [span for span in pieces.values() if span.start < 0 or span.end > len(episode)]:
        raise UsageError(f"episode {episode.id} has {len(episode)} frames, so not {odd[0]}")
    texts = defaultdict[tuple[int, int], list[Span]](list)
    for span in spans:
        texts[span.start, span.end] += [span] * bool(span.text)
    total = sum(span.end - span.start for span in pieces.values())
    with new_folder(out) as draft, progress(None, "Splitting", total=total, unit="frame") as bar:
        for name, span in pieces.items():
            _write_piece(episode, span, texts[span.start, span.end], draft / name, bar.update)
    return [out / name for name in pieces]


def _write_piece(
    episode: Episode, piece: Span, texts: list[Span], path: Path, tick: Callable[[], object]
) -> None:
    start, end, whole = piece.start, piece.end, episode.metadata
    extra = {
        **whole.extra,
        **piece.extra,
        "tags": activity.tags_in(whole.extra, piece.extra),
    }
    metadata = replace(
        whole,
        task_description=piece.text or whole.task_description,
        recording=whole.recording or episode.id,
        extra=extra,
    )
    intrinsics = {c: K for c in episode.cameras if (K := episode.intrinsics(c)) is not None}
    body = episode.embodiment
    with EpisodeWriter(
        path, body.name, episode.fps, metadata, intrinsics, extrinsics(episode)
    ) as writer:
        for key in episode.keys:
            values, valid = episode.signal(key)
            writer.add_rows(key, values[start:end], valid[start:end])
        for frame in range(start, end):
            writer.add_frame({keys.IMAGES + c: episode.jpeg(frame, c) for c in episode.cameras})
            tick()
        for frame in episode.breaks:
            writer.add_break(frame - start)
        new = [span for span in texts if span not in episode.annotations]
        for span in (*new, *episode.annotations):
            if span.start < end and span.end > start:
                writer.add_span(
                    replace(span, start=max(span.start - start, 0), end=span.end - start)
                )


def extrinsics(episode: Episode) -> dict[str, np.ndarray]:
    """An episode's fixed camera, as a writer takes it."""
    body = episode.embodiment
    found = {side: calibration.extrinsics(episode.attrs, body, side) for side in body.sides}
    return {side: poses.to_matrix(pose) for side, pose in found.items() if pose is not None}
