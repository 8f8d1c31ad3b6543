"""What commands print on standard output."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any
from unicodedata import category, east_asian_width

import click

if TYPE_CHECKING:
    from egoverse.bench.measure import Figure

json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, allow_nan=False, default=str))


def plain(value: object) -> str:
    """One line of text in which stored text cannot act as a terminal's control codes."""
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns; with an empty `header`, only the rows."""
    lines = [[plain(cell) for cell in row] for row in (*[header] * bool(header), *rows)]
    widths = [max(map(_columns, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (c + " " * (width - _columns(c)) for c, width in zip(line, widths, strict=True))
        click.echo("  ".join(cells).rstrip())


def _columns(text: str) -> int:
    """On a terminal, where an East Asian character takes two and a combining accent none."""
    if text.isascii():
        return len(text)
    return sum(1 + (east_asian_width(c) in "WF") for c in text if category(c) != "Mn")


def print_figures(figures: Iterable["Figure"], as_json: bool) -> None:
    if as_json:
        print_json([asdict(figure) for figure in figures])
    else:
        rows = [
            (f.name, f"{f.value:,.{3 - 3 * (f.value >= 100)}f} {f.unit}", f.note) for f in figures
        ]
        print_table((), rows)
