"""What an uploader says about recordings: by flags, in a sidecar, or in a CSV for a batch."""

import csv
import difflib
import json
import logging
import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from egoverse.config import Config
from egoverse.db import rows
from egoverse.episode import Metadata
from egoverse.errors import UsageError, nearest
from egoverse.formats import ZARR, Recording
from egoverse.formats.tables import open_table
from egoverse.paths import exists, user_path

log = logging.getLogger(__name__)


def parse_list(value: Any) -> tuple[str, ...]:
    """Names from a list, or from text: `{"pink cup",bag}`, `["pink cup", "bag"]` or `cup, bag`."""
    if isinstance(value, str):
        text = value.strip()
        try:
            value = json.loads(text) if text[:1] == "[" else None
        except (ValueError, RecursionError):
            value = None
        if value is None:
            bracketed = text[:1] + text[-1:] in ("{}", "[]")
            inner = " ".join((text[1:-1] if bracketed else text.replace(";", ",")).splitlines())
            quote = "'" if text.startswith("['") else '"'
            try:
                cells = csv.reader([inner], quotechar=quote, escapechar="\\", skipinitialspace=True)
                value = [name for name in next(cells) if not (bracketed and name == "NULL")]
            except csv.Error as error:
                raise UsageError(f"{text!r:.80} is not a list of names: {error}") from None
    names = value if isinstance(value, list | tuple) else [value]
    return tuple(filter(None, (rows.clean(str(name)) for name in names if name is not None)))


Names = Annotated[tuple[str, ...], pydantic.BeforeValidator(parse_list)]
Name = Annotated[str, pydantic.Field(max_length=rows.MAX_NAME), pydantic.AfterValidator(rows.clean)]
_Lower = pydantic.BeforeValidator(lambda text: str(text).strip().lower())


class Details(Config):
    """Each field that is given replaces what the recording says about itself."""

    operator: Name | None = None
    lab: Name | None = None
    task: Name | None = None
    task_description: str | None = pydantic.Field(default=None, max_length=rows.MAX_TEXT)
    embodiment: Name | None = None
    robot_name: Name | None = None
    scene: Name | None = None
    objects: Names | None = None
    license: Name | None = None
    is_eval: bool | None = None
    eval_success: bool | None = None
    eval_score: float | None = None
    tags: Names | None = None
    active_hand: Annotated[Literal["left", "right", "both", "none"], _Lower] | None = None
    mobility: Annotated[Literal["static", "mobile"], _Lower] | None = None

    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)

    def over(self, own: Metadata) -> Metadata:
        """What `Metadata` has no field for goes into its `extra`."""
        given = self.given()
        fields = {name: given.pop(name) for name in vars(own) if name in given}
        return replace(own, **fields, extra={**own.extra, **given})


def read_batch(path: Path, recordings: Sequence[Recording], base: Details) -> list[Details | None]:
    """Each recording's row of a CSV, over `base`; None where it has no row.

    The `file` column names one of a recording's files, with or without its suffix, or a folder of
    recordings. The most specific row counts.
    """
    named: dict[str, list[tuple[int, int, Path]]] = defaultdict(list)
    for index, recording in enumerate(recordings):
        for place, depth in _places(recording):
            for start in range(len(place.parts)):
                named[_key(Path(*place.parts[start:]))].append((index, depth, place))
    chosen: dict[int, tuple[int, Details, str]] = {}
    unknown: list[str] = []
    for name, details, where in _lines(path, base):
        beside = Path(os.path.abspath(path.parent / user_path(name)))  # noqa: PTH100
        matches = named.get(_key(beside)) or named.get(_key(Path(name)), [])
        if len(places := sorted({str(place) for _, _, place in matches})) > 1:
            raise UsageError(f"{where}: {name!r} may be {places[0]} or {places[1]}; add its folder")
        if not matches:
            log.warning("%s: %r is none of the recordings being added", where, name)
            unknown += [] if exists(beside) else [f"{where}: there is no {name!r}"]
        for index, depth, _ in matches:
            other = chosen.get(index)
            if other and other[0] == depth and other[1] != details:
                raise UsageError(f"{where} and {other[2]} say different things about {name!r}")
            if not other or depth < other[0]:
                chosen[index] = depth, details, where
    if unknown and any(depth for depth, _, _ in chosen.values()):
        raise UsageError(f"{unknown[0]}; if it is mistyped, that file would get its folder's row")
    return [chosen[index][1] if index in chosen else None for index in range(len(recordings))]


def _key(path: Path) -> str:
    return rows.clean(path.as_posix())


def _places(recording: Recording) -> set[tuple[Path, int]]:
    root = Path(os.path.abspath(recording.root))  # noqa: PTH100
    files = [root] if recording.format == ZARR else [root / name for name in recording.files]
    own = {(place, 0) for file in files for place in (file, file.with_suffix(""))}
    return own | {(folder, 1 + up) for up, folder in enumerate(files[0].parents)}


def _lines(path: Path, base: Details) -> list[tuple[str, Details, str]]:
    known, lines = ("file", *Details.model_fields), []
    with open_table(path, known=known) as table:
        table.require("file")
        unused = [name for name in known if name not in table.columns]
        for column in table.columns:
            if column not in known:
                for meant in difflib.get_close_matches(column, unused, 1, 0.8):
                    raise UsageError(
                        f"{path}: rename the column {column!r}, which may be {meant!r}"
                    )
                hint = nearest(column, known, 1)
                log.warning("%s: the column %r is not used; the nearest is %s", path, column, hint)
        for row in table:
            values: dict[str, Any] = {name: row[name] for name in known[1:] if row.get(name)}
            if not row["file"]:
                raise UsageError(f"{table.where}: the row names no file")
            if not math.isnan(score := table.number(values.pop("eval_score", ""))):
                values["eval_score"] = score
            details = Details.parse(base.given() | values, table.where)
            lines.append((row["file"].replace("\\", "/"), details, table.where))
    return lines
