"""What a selection is made of: by lab, over time, by kind of task, and who recorded where."""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from egoverse.db import rows
from egoverse.db.census import Seen
from egoverse.db.facets import commonest
from egoverse.db.filters import USABLE, Filters

CATEGORIES = {
    "Laundry": "laundry cloth shirt towel sock pants jeans garment iron hanger sheet blanket",
    "Cooking": "cook food kitchen cup saucer mug coffee tea bowl utensil chop slice peel stir "
    "scoop granular dough vegetable fruit sandwich egg",
    "Cleaning": "clean wipe wiping wash sweep mop scrub dust vacuum rinse polish trash tidy",
    "Hardware": "assemble assembly disassemble repair screw bolt drill solder wire cable tool",
    "Crafts": "craft sew knit paint draw origami paper clay bead glue weave",
    "Gardening": "garden plant soil seed flower prune weed",
    "Logistics": "pack packaging unpack box bag grocery container sort stack shelf parcel label",
}
"""A task is in the first category that has one of its words, and otherwise in `Other`."""
TOP, CHARTED = 20, 6
_DIVERSITY = {"tasks": "task", "scenes": "scene", "demonstrators": "operator"}
_KEYWORDS = {name: set(words.split()) for name, words in CATEGORIES.items()}

Columns = dict[str, np.ndarray]
Series = dict[str, list[Any]]


@lru_cache(maxsize=1 << 16)
def category(task: str) -> str:
    words = set(re.findall(r"[^\W\d]+", rows.fold(task)))
    stems = words | {word.removesuffix(end) for word in words for end in ("s", "es", "ing")}
    return next((name for name, some in _KEYWORDS.items() if stems & some), "Other")


def composition(seen: Seen, filters: Filters) -> dict[str, Any]:
    wanted, names = seen.matching(filters, USABLE), dict(seen.rows.names)
    needed = ("lab", "day", "annotation_id", *_DIVERSITY.values())
    columns = {name: seen.rows.columns[name][wanted] for name in needed}
    columns["hours"] = seen.rows.columns["duration_s"][wanted] / 3600
    labs = _table("lab", columns["lab"], columns, names, _DIVERSITY)
    growth, by_lab = _growth(columns, names, [row["lab"] for row in labs[:CHARTED]])
    return {
        "totals": {name: series[-1] for name, series in growth.items() if series},
        "labs": labs,
        "growth": growth,
        "growth_by_lab": by_lab,
        "categories": _categories(seen, columns, names),
        "matrix": _matrix(columns, names),
    }


def _growth(columns: Columns, names: Columns, labs: list[str]) -> tuple[Series, list[Series]]:
    """It is cumulative, by the UTC day on which episodes entered the catalog."""
    days, ranks = np.unique(names["day"], return_inverse=True)
    day, never = ranks[columns["day"]], len(days)

    def amounts(among: np.ndarray | slice) -> Columns:
        hours = np.bincount(day[among], columns["hours"][among], never)
        return {"hours": hours, "episodes": np.bincount(day[among], minlength=never)}

    added = amounts(slice(None))
    for measure, name in _DIVERSITY.items():
        first = np.full(len(names[name]), never)
        np.minimum.at(first, columns[name], day)
        added[measure] = np.bincount(first[names[name] != ""], minlength=never)[:never]
    busy = added["episodes"] > 0
    parts = [added, *(amounts((names["lab"] == lab)[columns["lab"]]) for lab in labs)]
    total, *each = ({n: a.cumsum()[busy].tolist() for n, a in part.items()} for part in parts)
    return {"day": days[busy].tolist(), **total}, each


def _table(
    label: str, group: np.ndarray, columns: Columns, names: Columns, distinct: dict[str, str]
) -> list[dict[str, Any]]:
    """Each group's hours, episodes, and number of values in some columns; the largest first."""
    size = len(names[label])
    found = {
        label: names[label],
        "hours": np.bincount(group, columns["hours"], size),
        "episodes": np.bincount(group, minlength=size),
    }
    for measure, name in distinct.items():
        pairs = np.unique(columns[name].astype(np.int64) * size + group)
        found[measure] = np.bincount(pairs[names[name][pairs // size] != ""] % size, minlength=size)
    order = np.lexsort((names[label], -found["hours"]))
    used = order[found["episodes"][order] > 0]
    return [{name: values.item(index) for name, values in found.items()} for index in used]


def _categories(seen: Seen, columns: Columns, names: Columns) -> list[dict[str, Any]]:
    """A verb counts once for each episode and distinct annotation."""
    kinds, of_task = np.unique(np.array(list(map(category, names["task"]))), return_inverse=True)
    kind = of_task[columns["task"]]
    found = _table("category", kind, columns, {**names, "category": kinds}, {"tasks": "task"})
    for row in found:
        said = columns["annotation_id"][kind == kinds.searchsorted(row["category"])]
        row["verbs"] = commonest(*seen.verbs.tally(said), TOP)
    return found


def _matrix(columns: Columns, names: Columns) -> dict[str, Any]:
    """Hours of the demonstrators with the most episodes, in their commonest scenes."""
    kept = (names["operator"] != "")[columns["operator"]] & (names["scene"] != "")[columns["scene"]]
    chosen, places = [], []
    for name in ("operator", "scene"):
        counts = np.bincount(columns[name][kept], minlength=len(names[name]))
        ranks = {value: n for n, (value, _) in enumerate(commonest(names[name], counts, TOP))}
        chosen.append(list(ranks))
        places.append(np.array([ranks.get(v, -1) for v in names[name]], int)[columns[name]])
        kept &= places[-1] >= 0
    grid = np.zeros(tuple(map(len, chosen)))
    np.add.at(grid, (places[0][kept], places[1][kept]), columns["hours"][kept])
    return {"demonstrators": chosen[0], "scenes": chosen[1], "hours": grid.tolist()}
