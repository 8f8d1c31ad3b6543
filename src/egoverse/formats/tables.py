"""The one reader of CSV files, as people and spreadsheets save them.

It takes commas, semicolons, tabs or bars, a title above the header, empty rows and columns, stray
spaces, any spelling of the header's case, and decimal commas. Rows are streamed.
"""

import csv
import math
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from egoverse.episode.names import slug
from egoverse.errors import DataError, nearest
from egoverse.paths import user_path

MAX_LINE_CHARS = 4 << 20
MAX_COLUMNS = 20_000
_SAMPLE_LINES = 100
_BLOCK_VALUES = 50_000
_DELIMITERS = ",;\t|"
_BLANKS = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, ']\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. ']\d{3})+(,\d*)?"),
}
_TYPOGRAPHY = str.maketrans("\u2212\u2019", "-'")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))


def column_name(cell: str) -> str:
    """A header cell as code spells it: `Start Time ` is `start_time`."""
    return slug(cell.casefold())


@contextmanager
def open_table(
    path: str | Path, known: Collection[str], columns: Mapping[str, str] | None = None
) -> Iterator["Table"]:
    """Open a UTF-8 CSV file. Its header is the line that names most of the `known` columns.

    `columns` maps our names to the file's, where they differ.
    """
    path = user_path(path)
    try:
        file = path.open(encoding="utf-8-sig")
    except (FileNotFoundError, IsADirectoryError):
        raise DataError(f"the table {path} is missing") from None
    with file:
        yield Table(path, _lines(file, path), known, columns or {})


class Table:
    """Iterating gives each row once, as a dict of stripped text by `column_name`."""

    def __init__(
        self, path: Path, lines: Iterator[str], known: Collection[str], columns: Mapping[str, str]
    ) -> None:
        self.path = path
        sample = list(islice(lines, _SAMPLE_LINES))
        self._skipped, delimiter, header = _find_header(sample, [*columns.values(), *known], path)
        self._written = tuple(filter(None, header))
        ours = {column_name(theirs): name for name, theirs in columns.items()}
        if lost := [name for name in ours if name not in header]:
            raise DataError(
                f"{path} has no column {lost[0]!r}; nearest: {nearest(lost[0], header)}"
            )
        self._header = [ours.get(name, "" if name in columns else name) for name in header]
        self.columns = tuple(filter(None, self._header))
        if twice := [name for name, count in Counter(self.columns).items() if count > 1]:
            raise DataError(f"{path} has the column {twice[0]!r} twice")
        body = sample[self._skipped :]
        cells = (cell for line in body for cell in _split(line, delimiter))
        self._mark = _decimal_mark(islice(cells, 2000))
        self._line = ""
        self._reader = csv.reader(
            map(self._note, chain(body, lines)),
            delimiter=delimiter,
            skipinitialspace=True,
            strict=True,
        )

    @property
    def where(self) -> str:
        """The file and line of the latest row, for a message."""
        return f"{self.path}, line {self._skipped + self._reader.line_num}"

    def require(self, *names: str) -> None:
        for name in names:
            if name not in self.columns:
                have = nearest(name, self.columns)
                raise DataError(f"{self.path} has no column {name!r}; nearest: {have}")

    def __iter__(self) -> Iterator[dict[str, str]]:
        return self.records()

    def records(self, *, whole: bool = False) -> Iterator[dict[str, str]]:
        """With `whole`, a file that ends within a row is refused."""
        named = [(name, index) for index, name in enumerate(self._header) if name]
        for cells in self._rows(whole):
            yield {name: cells[index].strip().replace("\u00a0", " ") for name, index in named}

    def number(self, text: str) -> float:
        """A cell of the latest row as a number; NaN for a blank."""
        plain = _plain(text)
        if plain.casefold() in _BLANKS:
            return math.nan
        if self._mark and _GROUPED[self._mark].fullmatch(plain):
            plain = re.sub("[. ']" if self._mark == "," else "[, ']", "", plain)
        try:
            return float(plain.replace(",", ".") if self._mark == "," else plain)
        except ValueError:
            hint = "; write numbers as 1234.5" if re.search(r"\d", text) else ""
            raise DataError(f"{self.where}: {text[:80]!r} is not a clear number{hint}") from None

    def numbers(
        self, names: Sequence[str], words: Mapping[str, Callable[[str], float]] | None = None
    ) -> Iterator[np.ndarray]:
        """These columns as blocks of floats. A blank is NaN. `words` reads columns of text."""
        self.require(*names)
        words, indices = words or {}, [self._header.index(name) for name in names]
        careful = [words.get(name, self.number) for name in names]
        quick = careful if self._mark == "," else [words.get(name, float) for name in names]
        plan, block = list(zip(quick, indices, strict=True)), array("d")
        for cells in self._rows(whole=True):
            try:
                block.extend([read(cells[index]) for read, index in plan])
            except ValueError:
                block.extend([read(cells[i]) for read, i in zip(careful, indices, strict=True)])
            if len(block) >= _BLOCK_VALUES:
                yield np.array(block).reshape(-1, len(names))
                block = array("d")
        if block:
            yield np.array(block).reshape(-1, len(names))

    def first_of(self, *names: str) -> str:
        """The first of these spellings of a column that the table has."""
        if not (found := [name for name in names if name in self.columns]):
            have = ", ".join(self.columns[:20])
            raise DataError(f"{self.path} needs a column {' or '.join(names)}; it has {have}")
        return found[0]

    def _note(self, line: str) -> str:
        self._line = line
        return line

    def _rows(self, whole: bool = False) -> Iterator[list[str]]:
        """With `whole`, a short last row without a line's end shows a file that was cut short."""
        width = len(self._header)
        try:
            for cells in self._reader:
                if not any(map(str.strip, cells)):
                    continue
                if len(cells) < width:
                    if whole and not self._line.endswith("\n"):
                        raise DataError(f"{self.where}: the file ends within a row: truncated")
                    cells += [""] * (width - len(cells))
                elif len(cells) > width and any(map(str.strip, cells[width:])):
                    raise DataError(
                        f"{self.where}: {len(cells)} cells under a header of {width}; "
                        "put quotes around text that holds the separator"
                    )
                if not self._is_header(cells):
                    yield cells
        except csv.Error as error:
            raise DataError(f"{self.where}: a quote is misplaced or not closed ({error})") from None

    def _is_header(self, cells: list[str]) -> bool:
        """Files joined end to end repeat their header."""
        return (
            len(self._written) > 1
            and cells[0][:1].casefold() == self._written[0][0]
            and tuple(filter(None, map(column_name, cells))) == self._written
        )


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    try:
        while line := file.readline(MAX_LINE_CHARS):
            if len(line) == MAX_LINE_CHARS:
                raise DataError(f"{path} has a line of over {MAX_LINE_CHARS:,} characters")
            yield line
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from None


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY).strip()


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _find_header(
    sample: list[str], known: Collection[str], path: Path
) -> tuple[int, str, list[str]]:
    """The number of lines up to and with the header, the delimiter, and the header's names."""
    wanted, best = set(map(column_name, known)), (0, 0)
    for number, line in enumerate(sample, 1):
        for delimiter in _DELIMITERS:
            if delimiter == "," or delimiter in line:
                cells = _split(line, delimiter)
                if len(cells) > MAX_COLUMNS:
                    raise DataError(f"{path} has over {MAX_COLUMNS:,} columns")
                names = [column_name(cell) for cell in cells if len(cell) < 200]
                score = len(wanted.intersection(names))
                if score > best[0]:
                    best, header = (score, number), (delimiter, list(map(column_name, cells)))
        if best[0] >= min(len(wanted), 3):
            break
    if not best[0]:
        expected = ", ".join(list(known)[:12])
        raise DataError(f"{path} has no header line with columns such as {expected}")
    return best[1], *header


def _decimal_mark(cells: Iterator[str]) -> str:
    """The mark that some cell proves; empty if there is no proof, or proof of both."""
    marks = set()
    for cell in cells:
        text = _plain(cell)
        if match := re.fullmatch(r"[-+]?[\d., ']*([.,])\d+([eE][-+]?\d+)?", text):
            mark = match[1]
            if not _GROUPED["," if mark == "." else "."].fullmatch(text) and text.count(mark) == 1:
                marks.add(mark)
    return marks.pop() if len(marks) == 1 else ""
