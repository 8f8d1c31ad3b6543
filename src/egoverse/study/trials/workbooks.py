"""The tables in a workbook or a CSV file."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

from egoverse.errors import DataError
from egoverse.extras import needs_extra
from egoverse.formats.tables import Table, column_name, open_table
from egoverse.paths import user_path

with needs_extra("reports"):
    import python_calamine as calamine

MAX_BYTES = 32 << 20
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def open_tables(path: Path, needed: Sequence[str]) -> Iterator[Table]:
    """Each page that has the `needed` columns."""
    path = user_path(path)
    if path.suffix.lower() == ".numbers":
        raise DataError(f"{path} is in Numbers' own format; use File, Export To, Excel")
    if path.stat().st_size > MAX_BYTES:
        raise DataError(f"{path} is larger than {MAX_BYTES >> 20} MiB: not a trial sheet")
    if path.suffix.lower() not in _WORKBOOKS:
        with open_table(path, needed) as table:
            table.require(*needed)
            yield table
        return
    for name, rows in _pages(path):
        if any(len(set(needed) & set(map(column_name, row))) > 1 for row in rows if row):
            while not rows[-1]:
                rows.pop()
            csv.writer(text := io.StringIO()).writerows(rows)
            table = Table(Path(f"{path}, page {name}"), io.StringIO(text.getvalue()), needed, {})
            table.require(*needed)
            yield table


def _pages(path: Path) -> Iterator[tuple[str, list[list[str]]]]:
    """Cells as single lines of text, so that a message's line is the spreadsheet's row."""
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            for name in book.sheet_names:
                page = book.get_sheet_by_name(name, load_merged_cells=False)
                rows = page.to_python(skip_empty_area=False)
                yield name, [[*map(_text, row)] if row.count("") < len(row) else [] for row in rows]
    except calamine.CalamineError as error:
        raise DataError(f"{path} cannot be read as a workbook: {error}") from None


def _text(cell: object) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else " ".join(str(cell).split())
