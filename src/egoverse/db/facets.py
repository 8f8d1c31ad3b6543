"""Counts beside a listing: how many episodes each further filter would keep."""

from typing import Any

import numpy as np

from egoverse.db import rows
from egoverse.db.census import Seen
from egoverse.db.filters import LISTED, USABLE, Filters, Where, parse_where
from egoverse.errors import check_choice

COLUMNS = (
    "task",
    "lab",
    "embodiment",
    "scene",
    "operator",
    "review",
    "license",
    "published",
    "status",
)
QUALITY = {
    "left_tracked>=0.9": "Left hand tracked",
    "right_tracked>=0.9": "Right hand tracked",
    "teleports<1": "No teleports",
    "time_gaps<1": "No gaps in time",
    "blurred_share<=0.05": "Sharp",
    "dark_share<=0.05": "Well lit",
}
MAX_VALUES = 50


def facet(seen: Seen, filters: Filters, name: str, containing: str = "") -> list[dict[str, Any]]:
    """The commonest values of a column under the other filters, or the `quality` conditions."""
    check_choice("facet", name, (*COLUMNS, "quality"))
    wanted = seen.matching({key: test for key, test in filters.items() if key != name}, LISTED)
    if name == "quality":
        passed = (seen.rows.mask(Where(parse_where([test]), {}).clause) for test in QUALITY)
        return [
            {"value": test, "label": label, "count": int(np.count_nonzero(wanted & mask))}
            for (test, label), mask in zip(QUALITY.items(), passed, strict=True)
        ]
    values = seen.rows.names.get(name, np.array([False, True]))
    counts = np.bincount(seen.rows.columns[name][wanted], minlength=len(values))
    if part := rows.fold(containing):
        counts *= np.array([part in rows.fold(str(value)) for value in values], bool)
    found = commonest(values, counts, MAX_VALUES)
    return [{"value": value, "count": count} for value, count in found]


def commonest(values: np.ndarray, counts: np.ndarray, limit: int) -> list[tuple[Any, int]]:
    """Values with their counts. Those that are equally common come in their own order."""
    kept = counts >= np.sort(np.append(counts[counts > 0], [1] * limit))[-limit]
    pairs = zip(values[kept].tolist(), counts[kept].tolist(), strict=True)
    return sorted(pairs, key=lambda pair: (-pair[1], pair[0]))[:limit]


def measure(seen: Seen, filters: Filters) -> dict[str, Any]:
    """How many episodes are `listed`; and the number, hours and bytes that a selection takes."""
    usable, columns = seen.matching(filters, USABLE), seen.rows.columns
    return {
        "listed": int(seen.matching(filters, LISTED).sum()),
        "episodes": int(usable.sum()),
        "hours": float(columns["duration_s"][usable].sum() / 3600),
        "bytes": int(columns["size_bytes"][usable].sum()),
    }


def states(seen: Seen) -> dict[str, int]:
    """How many episodes are in each state, as `egoverse status` counts them."""
    others = facet(seen, {"review": {"not": "rejected"}}, "status")
    counts = {one["value"]: one["count"] for one in others}
    counts["rejected"] = int(seen.matching({"review": "rejected"}, LISTED).sum())
    counts["withdrawn"] = int(seen.matching({"is_deleted": True}, {}).sum())
    return {state: count for state, count in sorted(counts.items()) if count}
