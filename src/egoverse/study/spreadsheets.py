"""CSV files for spreadsheets, in which text stays text."""

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from egoverse.atomic import atomic

_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[-=+@])")
"""A semicolon, tab or line break starts a cell for a spreadsheet that expects another delimiter."""


def write_csv(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """Columns come in order of appearance. Text that would run as a formula gets a leading '."""
    rows = list(rows)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    # Without a byte order mark, Excel reads UTF-8 as the local code page.
    with atomic(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)


def _cell(value: object) -> object:
    return _FORMULA.sub(r"\1'", value) if isinstance(value, str) else value
