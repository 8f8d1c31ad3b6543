"""The tables in a workbook or a CSV file."""

import csv
import io
import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from egoverse.errors import DataError
from egoverse.extras import needs_extra
from egoverse.formats.tables import Table, column_name, open_table
from egoverse.paths import user_path

with needs_extra("reports"):
    from egoverse.study.trials import workbook_cells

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
    for name, rows in _pages(path).items():
        if any(len(set(needed) & set(map(column_name, row))) > 1 for row in rows if row):
            while not rows[-1]:
                rows.pop()
            csv.writer(text := io.StringIO()).writerows(rows)
            table = Table(Path(f"{path}, page {name}"), io.StringIO(text.getvalue()), needed, {})
            table.require(*needed)
            yield table


def _pages(path: Path) -> dict[str, list[list[str]]]:
    reader = [sys.executable, "-P", workbook_cells.__file__, str(path)]
    done = subprocess.run(reader, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode == workbook_cells.UNREADABLE:
        raise DataError(f"{path} cannot be read as a workbook: {json.loads(done.stdout)}")
    if done.returncode or len(done.stdout) > MAX_BYTES:
        raise DataError(
            f"{path} is damaged, or far larger than a trial sheet once it is opened. "
            "Look for a stray cell a long way from the table"
        )
    return json.loads(done.stdout)
