import csv
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from egoverse.study import charts
from egoverse.study.spreadsheets import write_csv
from egoverse.study.statistics import Estimate, mean_interval

ODD = "</svg><b>$_x$ & 日本"


def parse(chart):
    return ElementTree.fromstring(chart.replace("xlink:", ""))


def heights(element, variable):
    """From the bottom to the top of each path in this colour."""
    paths = [path for path in element.iter("path") if variable in path.get("style", "")]
    numbers = [np.array(re.findall(r"[\d.]+", path.get("d", "")), float) for path in paths]
    return [np.ptp(values[1::2]) for values in numbers if values.size]


@pytest.mark.parametrize(
    "draw",
    [
        lambda: charts.bars({ODD: {ODD: 0.5, "absent": None}}, ODD),
        lambda: charts.lines({ODD: {1: 0.5, 4: Estimate(0.2, 0.1, 0.4)}}, ODD, ODD, log_x=True),
        lambda: charts.heat_map({ODD: {"a": 1.0}, "b": {ODD: 1.0}}, ODD, ODD),
        lambda: charts.bars_across({ODD: Estimate(0.2, 0.1, 0.4), "b": None}, ODD, muted="b"),
        lambda: charts.scatter({ODD: [(0, 1), (2, 3)], "empty": []}),
    ],
)
def test_names_stay_text_and_colours_follow_the_page(draw):
    chart = draw()
    assert ODD in "".join(parse(chart).itertext()) and not list(parse(chart).iter("b"))
    assert "var(--c1)" in chart and not re.search(r"#010[12]0\d", chart)


def test_bars_and_intervals_are_to_scale():
    chart = parse(charts.bars({"g": {"a": Estimate(0.6, 0.5, 0.8), "b": 0.2}}, "Score", top=1))
    (first,), (second,) = heights(chart, "--c1"), heights(chart, "--c2")
    assert (second / first, max(heights(chart, "--ink")) / first) == pytest.approx((1 / 3, 1 / 2))


def test_equal_scores_whose_mean_rounds_past_them_are_drawn():
    estimate = mean_interval([11 / 10] * 20)
    assert heights(parse(charts.bars({"g": {"a": estimate}}, "Score")), "--c1")


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_text_becomes_a_formula_whichever_delimiter_is_assumed(tmp_path, delimiter):
    texts = ["=1+1", " +1", "-x", "@a", "a;=1", 'a;"=1', "a\t=1", "a\n=1", "a,=1"]
    write_csv(tmp_path / "a.csv", [{"=name": text, "n": 2} for text in texts])
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
    assert len(cells) > 9 and not any(cell.strip().startswith(tuple("=+-@")) for cell in cells)


def test_numbers_and_plain_text_are_written_as_they_are(tmp_path):
    write_csv(tmp_path / "a.csv", [{"a": -0.5, "b": "co-trained + é"}, {"c": None}])
    assert (tmp_path / "a.csv").read_text("utf-8-sig") == "a,b,c\n-0.5,co-trained + é,\n,,\n"


def test_sixteen_groups_get_sixteen_colours():
    chart = charts.scatter({f"personne {n} é 人": [(n, n)] for n in range(16)})
    colours = re.findall(r'<i style="background: ([^"]*)"', chart)
    assert len(set(colours)) == 16 and all(f"fill: {colour}" in chart for colour in colours)
