"""What the checks measure, and the record that they write to."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from egoverse.episode import variants
from egoverse.episode.reader import Episode
from egoverse.episode.runs import frame_ranges
from egoverse.episode.signal import Signal, hold
from egoverse.episode.validate import Finding


@dataclass(frozen=True)
class Figures:
    """The catalog's quality columns. None means that a figure does not apply.

    Shares are of all frames. A figure without a side is that of the worse hand.
    """

    left_tracked: float | None = None
    right_tracked: float | None = None
    left_in_view: float | None = None
    right_in_view: float | None = None
    teleports: int | None = None
    jitter_mm: float | None = None
    frozen_share: float | None = None
    time_gaps: int | None = None
    bone_change_mm: float | None = None
    swapped_share: float | None = None
    wrong_units: bool | None = None
    palm_error_deg: float | None = None
    dark_share: float | None = None
    blurred_share: float | None = None
    idle_share: float | None = None
    active_hand: str | None = None
    mobility: str | None = None


@dataclass
class Notes:
    """What the checks of one episode have found so far."""

    findings: list[Finding] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)

    def measure(self, name: str, value: float) -> None:
        """Keep the worst value of a figure."""
        self.figures[name] = max(round(float(value), 4), self.figures.get(name, 0.0))

    def flag(
        self,
        check: str,
        flags: np.ndarray,
        message: str,
        key: str = "",
        severity: Literal["error", "warning"] = "warning",
    ) -> None:
        """A finding about the frames whose flag is set, if any is."""
        if flags.any():
            self.findings.append(Finding(severity, check, message, key, frame_ranges(flags)))


def as_tracked(episode: Episode, key: str) -> Signal:
    """A signal in our conventions, with what a tracker got wrong still in it."""
    stored = episode.stored(key := episode.source_key(key))
    return variants.convert(episode, key, Signal(hold(key, stored), stored.valid))
