"""A program that prints a workbook's pages as JSON, or exits with the reason why it cannot.

A file of a few kilobytes can unpack to gigabytes, or name a cell so far away that the grid up to it
takes as much. The reader then aborts its process, so it has one of its own, with limits.
"""

import json
import os
import resource
import signal
import sys
from contextlib import suppress

import python_calamine as calamine

UNREADABLE = 3
"""The exit status that comes with a reason."""
_LIMITS = {resource.RLIMIT_AS: 512 << 20, resource.RLIMIT_CPU: 5, resource.RLIMIT_CORE: 0}


def _pages(path: str) -> dict[str, list[list[str]]]:
    """Cells as single lines of text, so that a message's line is the spreadsheet's row."""
    pages = {}
    with calamine.CalamineWorkbook.from_path(path) as book:
        for name in book.sheet_names:
            page = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = page.to_python(skip_empty_area=False)
            pages[name] = [[*map(_text, row)] if row.count("") < len(row) else [] for row in rows]
    return pages


def _text(cell: object) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else " ".join(str(cell).split())


if __name__ == "__main__":
    os.environ["RUST_BACKTRACE"] = "0"  # printing one with no memory left never ends
    signal.alarm(120)
    for kind, limit in _LIMITS.items():
        with suppress(ValueError):  # it is lower already, or macOS does not take it
            resource.setrlimit(kind, (limit, limit))
    try:
        sys.stdout.write(json.dumps(_pages(sys.argv[1])))
    except (calamine.CalamineError, OSError) as error:
        sys.stdout.write(json.dumps(str(error)[:300]))
        sys.exit(UNREADABLE)
