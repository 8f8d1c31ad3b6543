import pytest

from egoverse.db import select
from egoverse.db.filters import parse_where
from egoverse.errors import UsageError
from tests.db.helpers import fill

ROWS = [
    {"lab": "rl2", "scene": "scene_1", "task": "wash, then dry"},
    {"lab": "mecka", "scene": "scene_2", "task": "fold_clothes"},
    {"lab": "eth", "scene": "scene_2", "task": "fold clothes"},
]


@pytest.mark.parametrize(
    ("condition", "meant"),
    [("lab!=RL2", "rl2"), ("lab!=mekca", "mecka"), ("lab=rl2,ETH", "eth"), ("scene!=Scene 1", "")],
)
def test_a_mistyped_value_in_a_list_or_an_exclusion_is_refused(db, condition, meant):
    fill(db, ROWS)
    for source in (db, select(db)):
        with pytest.raises(UsageError, match=f"but some have '{meant or 'scene_1'}'"):
            select(source, parse_where([condition]), db=db)


@pytest.mark.parametrize(
    ("condition", "count", "absent"),
    [
        ("lab=rl2, eth", 2, None),
        ("task=wash, then dry", 1, None),
        ("task!=fold_clothes", 2, None),
        ("lab!=scale", 3, "'scale'"),
        ("scene=scene_1,scene_7", 1, "'scene_7'"),
        ("operator!=Adda", 3, "'Adda'"),
    ],
)
def test_other_values_pass_and_absent_ones_are_named(db, caplog, condition, count, absent):
    fill(db, ROWS)
    assert len(select(db, parse_where([condition]))) == count
    assert [message.split()[-1] for message in caplog.messages] == [absent] * bool(absent)
