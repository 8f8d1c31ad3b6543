"""The report of made-up scores, so that nothing trains."""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from egoverse.errors import DataError
from egoverse.study.experiments.design import Design
from egoverse.study.experiments.jobs import OFFLINE
from egoverse.study.experiments.plan import Run
from egoverse.study.experiments.report import write_report
from egoverse.study.experiments.results import summarise

ODD = "</table><b>=1 & $_x$"


@dataclass
class Done:
    folder: Path
    level: float
    finished: bool = True

    def results(self):
        errors = [self.level * (1 + n / 10) for n in range(12)]
        rows = [
            {"episode": f"e{n}", "avg_mse": error, "still_avg_mse": 9, "position_mm": 1}
            for n, error in enumerate(errors)
        ]
        return {OFFLINE: {"episodes": rows}}


def page(out, cells, levels):
    design = Design.parse(
        {"name": "x", "pools": {"p": {}, "held_out": {}}, "held_out": {}, "cells": cells}
    )
    runs = [
        Run(cell, 0, {"p": 1.0}, Done(out / "runs" / str(level), level, level > 0))
        for cell, level in zip(design.expand(), levels, strict=True)
    ]
    return Path(write_report(design, runs, out)["page"]).read_text()


def verdicts(text):
    return re.findall(r">(Baseline|No baseline yet|Better|Worse|Cannot tell)<", text)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ((2, 1, 3, 2), ["Baseline", "Better", "Worse", "Cannot tell"]),
        ((0, 1, 0, 2), ["No baseline yet"] * 2),
    ],
)
def test_a_lower_error_is_better_and_names_stay_text(tmp_path, levels, expected):
    text = page(tmp_path, {name: {"p": {}} for name in ("a", ODD, "c", "d")}, levels)
    assert verdicts(text) == expected
    assert "&lt;/table&gt;&lt;b&gt;=1" in text and "<b>" not in text


def test_scores_of_other_episodes_are_never_paired():
    rows = [
        {"cell": cell, "training_seed": 0, "episode": episode, "avg_mse": 1}
        for cell, episodes in (("a", "xy"), ("b", "xz"))
        for episode in episodes
    ]
    with pytest.raises(DataError, match="scored on different episodes"):
        summarise([], "a", OFFLINE, rows)


def test_two_grids_over_the_same_settings_are_both_drawn(tmp_path):
    grid = {"p": {"scenes": [1, 2], "hours": [1, 2, 3]}}
    text = page(tmp_path, {"first": grid, "second": grid}, range(100, 1300, 100))
    drawn = re.findall(r">([\d.e+]+)</text>", text)
    assert {f"{1.55 * level:.3g}" for level in range(100, 1300, 100)} <= set(drawn)
    assert text.count("<h3>Held out: first") == text.count("<h3>Held out: second") == 2
