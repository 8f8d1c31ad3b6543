"""A lab that makes a sheet and fills it in."""

import openpyxl

from egoverse.study.trials.key import Plan, draw
from egoverse.study.trials.protocol import load_protocol
from egoverse.study.trials.sheet import write_sheet

SEEN, UNSEEN = ["apple", "crisps", "sponge", "tea", "thé"], ["can", "pear", "soap", "tape"]


def make_key(task="bag_grocery", **choices):
    usual = {"lab": "rl2", "robot": "A", "methods": ["robot only", "co-trained"], "seed": 0}
    objects = {"seen": SEEN, "unseen": UNSEEN}
    return draw(Plan.parse({"protocol": load_protocol(task), **usual, **objects, **choices}))


def read_rows(path):
    header, *rows = openpyxl.load_workbook(path).active.values
    return [dict(zip(header, row, strict=True)) for row in rows]


def save_rows(path, rows):
    book = openpyxl.Workbook()
    for values in (rows[0], *(row.values() for row in rows)):
        book.active.append(list(values))
    for cell in (cell for row in book.active.rows for cell in row if cell.data_type == "f"):
        cell.data_type = "s"
    book.save(path)
    return path


def filled(folder, key, outcome):
    """The key's sheet, with the cells that `outcome(method, start)` gives for each rollout."""
    write_sheet(key, path := folder / f"{key.sheet}.xlsx")
    rows = [row | outcome(key.policies[row["policy"]], row["start"]) for row in read_rows(path)]
    return save_rows(path, rows), rows


def bagging(method, start):
    return {"opened": 1, "bagged": start % 2 + 2 * (method == "co-trained")}
