"""What was chosen, and why."""

from dataclasses import dataclass, field
from pathlib import Path

from egoverse.db import Selection
from egoverse.study.spreadsheets import write_csv

TAKEN = ("anchor", "diverse")


@dataclass
class Verdict:
    """Why an episode was taken or left. A score is from 0 to 1, or None if it was not needed."""

    episode: str
    seconds: float
    verdict: str = "not examined"
    reason: str = "the pool is large, and other episodes looked more promising"
    motion: float | None = None
    scene: float | None = None
    tracking: float | None = None

    def rule(self, verdict: str, reason: str) -> None:
        self.verdict, self.reason = verdict, reason


@dataclass(frozen=True)
class Choice:
    selection: Selection
    verdicts: list[Verdict]
    """One for each episode of the pool, in its order."""
    warnings: list[str] = field(default_factory=list)

    def totals(self) -> dict[str, dict[str, float]]:
        """Episodes and hours by verdict, the taken ones first."""
        totals: dict[str, dict[str, float]] = {}
        for v in self._taken_first():
            total = totals.setdefault(v.verdict, {"episodes": 0, "hours": 0.0})
            total["episodes"] += 1
            total["hours"] += v.seconds / 3600
        return totals

    def explain(self, path: Path) -> None:
        """Write the verdicts as a CSV file."""
        rows = [
            {key: round(x, 3) if isinstance(x, float) else x for key, x in vars(v).items()}
            for v in self._taken_first()
        ]
        write_csv(path, rows)

    def _taken_first(self) -> list[Verdict]:
        return sorted(self.verdicts, key=lambda v: (v.verdict not in TAKEN, v.verdict))
