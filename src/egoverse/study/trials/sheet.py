"""The sheet that an operator fills in. It names no method."""

from collections.abc import Iterable
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from egoverse.atomic import atomic
from egoverse.errors import UsageError
from egoverse.extras import needs_extra
from egoverse.paths import exists, user_path
from egoverse.progress import progress
from egoverse.study.spreadsheets import write_csv
from egoverse.study.trials.key import Key, key_path
from egoverse.study.trials.protocol import AFTER_POINTS, BEFORE_POINTS, Protocol

with needs_extra("reports"):
    import openpyxl
    from openpyxl.cell import Cell
    from openpyxl.styles import Alignment, Border, Font, NamedStyle, PatternFill, Side
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation
    from openpyxl.worksheet.worksheet import Worksheet

_WIDEST = 70


def write_sheet(key: Key, out: Path, key_out: Path | None = None) -> Path:
    """Write a workbook or a CSV file, and its key, whose path is returned."""
    out, key_out = user_path(out), user_path(key_out or key_path(key.sheet))
    if out.suffix.lower() not in (".xlsx", ".csv"):
        raise UsageError(f"a sheet's name ends in .xlsx or .csv, unlike {out}")
    if out.resolve() == key_out.resolve():
        raise UsageError("the sheet and its key need a file each")
    for path in (out, key_out):
        if exists(path):
            raise UsageError(f"{path} exists, and may be needed for scores; choose another name")
    key.save(key_out)
    try:
        if out.suffix.lower() == ".csv":
            write_csv(out, _rows(key))
        else:
            _write_workbook(key, out)
    except BaseException:
        key_out.unlink()
        raise
    return key_out


def instructions(key: Key) -> list[tuple[str, str]]:
    """What the operator must know, by heading."""
    plan, protocol = key.plan, key.plan.protocol
    lines = {
        "Task": f"{protocol.task}, on robot {plan.robot} at {plan.lab}",
        "Setup": protocol.setup,
        "Order": "Work from top to bottom. Set the same start up again for each policy.",
        "Positions": f"Columns A to {ascii_uppercase[plan.grid[0] - 1]} run from the robot's left "
        f"to its right. Rows 1 to {plan.grid[1]} run away from the robot.",
        "Rotation": protocol.rotation_deg and "Degrees, anticlockwise as seen from above.",
        "Time": protocol.seconds and f"Run each rollout for {protocol.seconds} seconds.",
        "Stop early if": ", ".join(protocol.termination),
        "Points": "Fill in every kind of point for a rollout that ran, with 0 for none. "
        "Leave them all empty only if it did not run.",
        "Failure": "Optional: the main thing that went wrong, from the list or in your own words.",
    }
    points = [
        (name, f"{point.text}: 0 {f'to {point.most}' if point.most else 'or more'}")
        for name, point in protocol.points.items()
    ]
    *before, last = [(heading, str(text)) for heading, text in lines.items() if text]
    return [*before, *points, last]


def _rows(key: Key) -> list[dict[str, Any]]:
    protocol, rows = key.plan.protocol, []
    for number, (index, code) in enumerate(key.rollouts, 1):
        start = key.starts[index - 1]
        cells = ", ".join(f"{item} {cell}" for item, cell in start.cells.items())
        facts = (start.domain, start.scene, ", ".join(start.objects), cells, start.rotation_deg)
        row = dict(zip(BEFORE_POINTS, (key.rollout_id(number), index, *facts, code), strict=True))
        if not protocol.rotation_deg:
            del row["rotation"]
        rows.append(row | dict.fromkeys((*protocol.points, *AFTER_POINTS)))
    return rows


def _write_workbook(key: Key, out: Path) -> None:
    book, rows = openpyxl.Workbook(), _rows(key)
    page, guide = book.active, book.create_sheet("Instructions")
    page.title, page.freeze_panes, page.print_title_rows = "Rollouts", "B2", "1:1"
    page.page_setup.orientation, page.page_setup.fitToHeight = "landscape", 0
    for style in _styles():
        book.add_named_style(style)
    _append(page, rows[0], "column names")
    for row in progress(rows, "Writing"):
        _append(page, row.values(), "plain" if row["start"] % 2 else "shaded")
    for line in instructions(key):
        _append(guide, line)
    _fit(page)
    _fit(guide)
    page.auto_filter.ref = page.dimensions
    _add_checks(page, book.create_sheet("Lists"), key.plan.protocol)
    with atomic(out) as draft:
        book.save(draft)


def _add_checks(page: Worksheet, lists: Worksheet, protocol: Protocol) -> None:
    """Points must be in range. The lists only suggest."""
    choices = {"stopped": protocol.termination, "failure": protocol.failure_modes}
    for name, words in choices.items():
        _append(lists, (name, *words))
    lists.sheet_state = "hidden"
    rules = {
        name: DataValidation("list", f"Lists!$B${i}:${get_column_letter(len(words) + 1)}${i}")
        for i, (name, words) in enumerate(choices.items(), 1)
        if words
    } | {
        name: DataValidation("whole", "0", str(point.most or 1000), True, error=point.text)
        for name, point in protocol.points.items()
    }
    for heading in page[1]:
        name, letter = heading.value, heading.column_letter
        if name in AFTER_POINTS:
            page.column_dimensions[letter].width = 20
        if name in rules:
            rules[name].allow_blank = True
            rules[name].add(f"{letter}2:{letter}{page.max_row}")
            page.add_data_validation(rules[name])


def _styles() -> list[NamedStyle]:
    line, shade = Side("thin", color="BBBBBB"), PatternFill("solid", start_color="EEF2F8")
    return [
        NamedStyle(
            name,
            font=Font("Calibri", 11, b=name == "column names"),
            fill=PatternFill() if name == "plain" else shade,
            border=Border(line, line, line, line),
            alignment=Alignment("left", "top", wrap_text=True),
        )
        for name in ("column names", "plain", "shaded")
    ]


def _append(page: Worksheet, values: Iterable[Any], style: str = "plain") -> None:
    cells = [Cell(page, value=value) for value in values]
    for cell in cells:
        cell.style = style
        if isinstance(cell.value, str) and cell.value.startswith(("=", "+", "-", "@", "#")):
            cell.data_type, cell.quotePrefix = "s", True  # text, even after it is edited
    page.append(cells)


def _fit(page: Worksheet) -> None:
    page.sheet_properties.pageSetUpPr.fitToPage = True
    page.page_margins.left = page.page_margins.right = 0.3
    for cells in page.columns:
        widest = max(len(str(cell.value or "")) for cell in cells)
        page.column_dimensions[cells[0].column_letter].width = min(widest + 4, _WIDEST)
    for cells in page.rows:  # not every program grows a row for wrapped text
        lines = 1 + max(len(str(cell.value or "")) for cell in cells) // (_WIDEST - 10)
        page.row_dimensions[cells[0].row].height = 8 + 15 * lines
