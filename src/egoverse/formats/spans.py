"""Tables of language spans: a start, an end, a text, and optionally the hand and tags."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np

from egoverse.episode import Span
from egoverse.episode.activity import ActiveHand, Mobility
from egoverse.episode.zarr_read import MAX_SPANS
from egoverse.errors import DataError
from egoverse.formats.tables import Table, open_table

_ORDER = "a span needs a start from 0, and a later end"
_TEXTS = ("text", "label", "labels", "description")
_SUFFIXES = ("", "_s", "_time", "_seconds", "_frame")
_CHOICES = {"active_hand": get_args(ActiveHand), "mobility": get_args(Mobility)}
_KNOWN = (*(end + suffix for end in ("start", "end") for suffix in _SUFFIXES), *_TEXTS)


def read_spans(
    path: Path, times_s: np.ndarray, fps: float, columns: Mapping[str, str] | None = None
) -> list[Span]:
    """Times are seconds, or m:ss, from the first frame. `columns` maps our names to the table's."""
    edges = np.append(times_s - times_s[0], times_s[-1] - times_s[0] + 1 / fps)
    spans = []
    with open_table(path, _KNOWN, columns) as table:
        bounds = [table.first_of(*(end + s for s in _SUFFIXES)) for end in ("start", "end")]
        for row in table:
            first, last = (_frame(table, name, row[name], edges) for name in bounds)
            if last < first:
                raise DataError(f"{table.where}: {_ORDER}")
            if first >= len(times_s):
                raise DataError(
                    f"{table.where}: the span starts at {row[bounds[0]]}, after the recording's "
                    f"{len(times_s)} frames and {edges[-1]:.1f} s"
                )
            text = next((row[name] for name in _TEXTS if name in row), "")
            last = min(max(last, first + 1), len(times_s))
            spans.append(Span(text, first, last, _extra(table, row)))
            if len(spans) > MAX_SPANS:
                raise DataError(f"{path} has more than {MAX_SPANS:,} spans")
    return spans


def _frame(table: Table, column: str, text: str, edges: np.ndarray) -> int:
    """The frame that a cell names, or that is showing at its time."""
    parts = text.removesuffix("s").split(":")
    if len(parts) > 3:
        raise DataError(f"{table.where}: write the time {text[:80]!r} as seconds or h:mm:ss.s")
    numbers = [table.number(part) for part in parts]
    value = sum(number * 60**n for n, number in enumerate(numbers[::-1]))
    if not 0 <= value < math.inf or (len(parts) > 1 and "-" in text):
        raise DataError(f"{table.where}: {_ORDER}")
    if column.endswith("_frame"):
        return round(value)
    return int(np.searchsorted(edges, value + 1e-3, "right")) - 1


def _extra(table: Table, row: Mapping[str, str]) -> dict[str, Any]:
    extra: dict[str, Any] = {}
    for name, choices in _CHOICES.items():
        if value := row.get(name, "").lower():
            if value not in choices:
                raise DataError(f"{table.where}: {name} is {value!r}, not {' or '.join(choices)}")
            extra[name] = value
    if tags := [tag for tag in map(str.strip, re.split("[,;|]", row.get("tags", ""))) if tag]:
        extra["tags"] = tags
    return extra
