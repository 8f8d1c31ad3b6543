"""A map as files."""

from pathlib import Path
from typing import Any

import numpy as np

from egoverse.db import maps
from egoverse.study import charts
from egoverse.study.pages import write_page
from egoverse.study.spreadsheets import write_csv


def write_report(found: maps.Map, out: Path) -> None:
    """`embeddings.html`, `groups.csv` and `points.csv`. None holds a picture or a feature."""
    xy, pictures = np.array(found.xy), {}
    for by, grouping in found.groupings.items():
        of_point = np.array(grouping.of_episode)[found.owner]
        clouds = {group.name: xy[of_point == i] for i, group in enumerate(grouping.groups)}
        pictures[by] = charts.scatter(clouds)
    write_page(out / "embeddings.html", "likeness/report.html", map=found, pictures=pictures)
    write_csv(out / "groups.csv", group_rows(found))
    labels = {
        by: [grouping.groups[number].name for number in grouping.of_episode]
        for by, grouping in found.groupings.items()
    }
    rows = (
        {"episode": found.episodes[owner], "frame": frame, "x": x, "y": y}
        | {by: names[owner] for by, names in labels.items()}
        for owner, frame, (x, y) in zip(found.owner, found.frame, found.xy, strict=True)
    )
    write_csv(out / "points.csv", rows)


def group_rows(found: maps.Map) -> list[dict[str, Any]]:
    return [
        {"by": by, **group.model_dump()}
        for by, grouping in found.groupings.items()
        for group in grouping.groups
    ]
