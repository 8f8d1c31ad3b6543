"""Reading a filled sheet back."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from egoverse.db.results import MAX_ROLLOUTS, Result, Scores
from egoverse.db.rows import fold
from egoverse.errors import DataError, UsageError
from egoverse.formats.tables import Table, column_name
from egoverse.paths import exists
from egoverse.study.trials.key import ROLLOUT_ID, Key, key_path
from egoverse.study.trials.protocol import AFTER_POINTS
from egoverse.study.trials.workbooks import open_tables

log = logging.getLogger(__name__)

_NEEDED = ("rollout", "start", "policy")
_WORDS = {"yes": 1, "y": 1, "no": 0, "n": 0}
_MAX_FAULTS, _MAX_ROWS = 10, 3 * MAX_ROLLOUTS
_BEYOND = 3
"""A count with no limit is taken for a slip at over this many times the possible points."""


@dataclass(frozen=True)
class _Row:
    table: Table
    cells: dict[str, str]

    def count(self, name: str, most: int) -> int | None:
        text = self.cells[column_name(name)].removeprefix("'")
        if most == 1 and text.casefold() in _WORDS:
            return _WORDS[text.casefold()]
        try:
            value = self.table.number(text)
        except DataError:
            value = -1
        if math.isnan(value):
            return None
        if not (0 <= value <= most and value.is_integer()):
            raise DataError(f"{name} is {text!r:.40}; write a whole number from 0 to {most}")
        return int(value)

    def words(self, name: str, usual: tuple[str, ...]) -> str:
        """In the protocol's spelling, if it is one of its own."""
        text = " ".join(self.cells.get(name, "").split())
        if fold(text) in ("-", "0", "no", "none", "n/a"):
            return ""
        return next((word for word in usual if fold(word) == fold(text)), text)


def read_scores(path: Path, key_file: Path | None = None) -> tuple[Key, Scores]:
    """The key, and the rollouts that have points. Any doubtful row refuses the whole sheet."""
    key, faults = key_file and Key.read(key_file), []
    results: dict[int, Result] = {}
    for row, sheet, number in _rollout_rows(path):
        key = key or _find_key(sheet)
        if sheet != key.sheet:
            raise UsageError(
                f"{row.table.where} is of the sheet {sheet}, but the key is for {key.sheet}; "
                "score one sheet at a time, with its own key"
            )
        row.table.require(*map(column_name, key.plan.protocol.points))
        try:
            result = _result(key, number, row)
            if result and results.setdefault(number, result) != result:
                raise DataError(f"{key.rollout_id(number)} appears twice, filled in differently")
        except (DataError, UsageError) as error:
            faults.append(f"{row.table.where}: {error}")
        if len(faults) > _MAX_FAULTS:
            faults[-1] = "and more"
            break
    if faults:
        raise DataError("\n".join(["nothing was recorded:", *faults]))
    assert key
    if above := sum(result.points > result.possible for result in results.values()):
        log.warning("%d rollouts earned more than the possible points, and score above 1", above)
    scored = tuple(results[number] for number in sorted(results))
    return key, Scores(lab=key.plan.lab, sheet=key.sheet, results=scored)


def _rollout_rows(path: Path) -> Iterator[tuple[_Row, str, int]]:
    found, others = 0, 0
    for table in open_tables(path, _NEEDED):
        if lost := [name for name in AFTER_POINTS if name not in table.columns]:
            log.warning("%s has no column %s", table.path, " or ".join(map(repr, lost)))
        for cells in table.records(whole=True):
            if found + others >= _MAX_ROWS:
                raise DataError(f"{path} has over {_MAX_ROWS:,} rows: not a trial sheet")
            if match := ROLLOUT_ID.fullmatch(cells["rollout"].casefold().removeprefix("'")):
                found += 1
                yield _Row(table, cells), match[1], int(match[2])
            elif cells["policy"] or ROLLOUT_ID.search(cells["rollout"]):
                raise DataError(f"{table.where}: {cells['rollout']!r:.40} is not a rollout's id")
            elif (others := others + 1) <= _MAX_FAULTS:  # such as a row of totals
                log.warning("%s names no rollout, and was left out", table.where)
    if others > _MAX_FAULTS:
        log.warning("%d more rows name no rollout", others - _MAX_FAULTS)
    if not found:
        raise DataError(f"{path} has no rollouts; is it from 'egoverse study sheet'?")


def _find_key(sheet: str) -> Key:
    if not exists(path := key_path(sheet)):
        raise UsageError(f"the key of sheet {sheet} is not at {path}; name it with --key")
    return Key.read(path)


def _result(key: Key, number: int, row: _Row) -> Result | None:
    plan, protocol = key.plan, key.plan.protocol
    if not 1 <= number <= len(key.rollouts):
        raise DataError(f"this sheet has no rollout {number}")
    index, code = key.rollouts[number - 1]
    if fold(row.cells["policy"]) != fold(code) or row.count("start", len(key.starts)) != index:
        raise DataError(
            f"{key.rollout_id(number)} should be start {index} with {code}; "
            "were only some columns sorted?"
        )
    read = {
        name: row.count(name, point.most or _BEYOND * plan.most_points)
        for name, point in protocol.points.items()
    }
    stages = {name: count for name, count in read.items() if count is not None}
    stopped = row.words("stopped", protocol.termination)
    failure = row.words("failure", protocol.failure_modes)
    if not (stages or stopped or failure):
        return None
    if empty := [name for name in read if name not in stages]:
        raise DataError(
            f"this rollout ran, but has nothing for {', '.join(empty)}; write 0 for none"
        )
    start, method = key.starts[index - 1], key.policies[code]
    success = all(stages[name] == protocol.points[name].most for name in protocol.success)
    values = {
        "rollout": number,
        "planned": len(key.rollouts),
        "task": protocol.task,
        "protocol": protocol.fingerprint,
        "metric": protocol.metric,
        "robot": plan.robot,
        "method": method,
        "method_rank": plan.methods.index(method),
        "start": index,
        "domain": start.domain,
        "scene": start.scene,
        "objects": start.objects,
        "stages": stages,
        "possible": plan.most_points,
        "success": success if protocol.success else None,
        "stopped": stopped,
        "failure": failure,
        "notes": " ".join(row.cells.get("notes", "").split()),
    }
    return Result.parse(values, key.rollout_id(number))
