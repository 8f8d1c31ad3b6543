from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from egoverse.db import Selection
from egoverse.db.selection import FIELDS
from egoverse.errors import UsageError
from egoverse.study.experiments import design, draws
from egoverse.study.experiments.design import Draw


def pool(minutes):
    """Episodes of 15 s, for each (scene, operator)."""
    blank = {name: "" if kind is object else 0 for name, kind in FIELDS.items()}
    rows = [
        blank | {"episode_hash": f"{s} {o} {n}", "scene": s, "operator": o, "duration_s": 15}
        for (s, o), count in minutes.items()
        for n in range(round(4 * count))
    ]
    return Selection.from_rows([list(row.values()) for row in rows])


def take(source, seed=0, scale=1, **draw):
    draw = Draw(**draw)
    return draws.spend(draws.choose(source, draw, scale, seed), draw, scale, seed)


def minutes_by(selection, *columns):
    pairs = zip(*map(selection.column, columns), strict=True)
    return {pair: count / 4 for pair, count in Counter(pairs).items()}


def shipped(name, *pools):
    return design.load(name, [f"pools.{pool}={{}}" for pool in pools]).expand()


def test_the_shipped_designs_have_the_papers_budgets():
    def per_pair(name):
        found = [cell.draws["people"] for cell in shipped(name, "people", "held_out")]
        return [60 * d.total_hours / d.scenes / (d.operators or 1) for d in found]

    assert per_pair("demonstrators") == [120, 60, 30, 15, 7.5]
    assert per_pair("demonstrators_in_scenes") == [15, 7.5, 5]
    assert per_pair("scenes") == [3.75, 7.5, 15, 30, 60] * 5
    mixed = per_pair("scenes_and_demonstrators")
    assert (mixed[:2], mixed[-2:], len(mixed)) == ([15, 7.5], [7.5, 3.75], 10)
    hours = {
        tuple(cell.draws.get(name, Draw()).hours or 0 for name in ("diverse", "aligned"))
        for cell in shipped("mixtures", "robot", "aligned", "diverse")
    }
    assert hours == {(0, 0), (0, 1), (0, 2), (8, 0), (2, 2), (8, 2)}


@pytest.mark.parametrize("name", [name for name in design.shipped() if name.startswith("sim/")])
def test_a_simulated_design_needs_nothing_more(name):
    loaded = design.load(name)
    assert all(pool.simulate for pool in loaded.pools.values())
    assert loaded.held_out or loaded.simulator


@given(st.integers(0, 99))
def test_the_papers_own_assignment_fills_every_cell_exactly(seed):
    recorded = [120, 60, 30, 30, *[15] * 4, *[7.5] * 8]
    people = pool({("desk", f"p{n}"): m for n, m in enumerate(recorded)} | {("bed", "p3"): 200})
    desk = people.take(people.column("scene") == "desk")
    before = set()
    for count in (1, 2, 4, 8, 16):
        found = minutes_by(take(desk, seed, hours=2, scenes=1, operators=count), "operator")
        assert list(found.values()) == [120 / count] * count
        assert before < set(found)
        before = set(found)
    assert set(take(people, seed, hours=2, scenes=1, operators=4).column("scene")) == {"desk"}


def test_seeds_draw_other_people_and_a_larger_budget_only_adds():
    people = pool({(s, f"p{n}"): 4 for s in "abc" for n in range(6)})
    small, large = (take(people, 1, hours=h, scenes=2, operators=3) for h in (0.1, 0.3))
    assert set(small.column("episode_hash")) < set(large.column("episode_hash"))
    assert list(minutes_by(large, "scene", "operator").values()) == [3] * 6
    crews = {
        frozenset(take(people, n, hours=0.1, operators=2).column("operator")) for n in range(6)
    }
    assert len(crews) > 2


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        ({"hours": 1}, r"^47\.0 minutes$"),
        ({"hours": 0.2, "operators": 2}, r"^4\.0 minutes \(q lacks 4\.0\)$"),
        ({"hours": 0.1, "operators": 3}, r"^2\.0 minutes \(it has 2 of 3 operators\)$"),
        ({"hours": 0.1, "operators": 2, "scenes": 2}, r"^1\.5 minutes \(b with q lacks 1\.5\)$"),
    ],
)
def test_a_shortfall_says_who_lacks_how_much(draw, message):
    people = pool({("a", "p"): 5, ("a", "q"): 2, ("b", "p"): 5, ("b", ""): 1})
    with pytest.raises(draws.ShortfallError, match=message):
        take(people, **draw)


def test_a_scale_too_small_for_everyone_is_refused():
    with pytest.raises(UsageError, match="too few for an episode of each of 8 operator"):
        take(pool({("a", f"p{n}"): 1 for n in range(8)}), scale=0.01, hours=2, operators=8)


def test_no_cell_trains_on_the_split_that_scores_it():
    with pytest.raises(UsageError, match="'aligned', which records the rollouts' own split"):
        design.load("sim/mixtures", ["pools.aligned.simulate=[{hours: 2, split: test}]"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: mixtures", "say which of your episodes are 'aligned', 'diverse', 'robot'"),
        ("extends: mixturs", "neither a file nor one of the designs"),
        ("extends: own.yaml", "in a circle"),
        ("cells: {a: {p: {hour: 1}}}", "cells.a.p: unknown key 'hour'; nearest: 'hours'"),
        ("cells: {a: null}", "at least one"),
        ("cells: {a: {p: {hours: []}}, b: {p: }}", "cells.a.p.hours: the list is empty"),
        ("cells: {a: {p: {hours: [1, 1]}}}", "all different"),
        ("cells: {a: {p: {hours: [1, null]}}}", "numbers alone"),
        ("cells: {a: {p: {scenes: 2}}}", "give hours"),
        ("cells: {a: {}}", "draws on no pool"),
        ("cells: {a: {p: }}\nbaseline: b", "unknown baseline 'b'"),
        ("cells: {a: {p: }}\ntrain: {minutes: 3}", "equal steps"),
        ("cells: {a: {p: }}\ntrain: {dataset: {filters: {lab: x}}}", "decide filters"),
        ("cells: {a: {p: }}\nname: ../up", "name"),
        ("", "cells"),
        ("extends: demonstrators\nheld_out: {unseen: scene}", "scene is in both unseen and same"),
        (f"extends: {['like'] * 51}", "over 50 times"),
    ],
)
def test_a_bad_config_names_its_fault(tmp_path, text, message):
    (tmp_path / "own.yaml").write_text(f"pools: {{p: {{}}}}\n{text}")
    with pytest.raises(UsageError, match=message):
        design.load(tmp_path / "own.yaml")
