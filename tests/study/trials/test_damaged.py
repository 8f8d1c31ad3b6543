import json
import zipfile

import pytest

from egoverse.errors import DataError, UsageError
from egoverse.study.trials.key import key_path
from egoverse.study.trials.protocol import Protocol, load_protocol
from egoverse.study.trials.scores import read_scores
from egoverse.study.trials.sheet import write_sheet
from tests.damage import PLAIN
from tests.study.trials.helpers import bagging, filled, make_key

ODS = """<office:document-content><office:body><office:spreadsheet><table:table table:name="a">
<table:table-row table:number-rows-repeated="90000">
<table:table-cell office:value-type="float" office:value="1" table:number-columns-repeated="1000"/>
</table:table-row></table:table></office:spreadsheet></office:body></office:document-content>"""


@pytest.fixture
def sheet(tmp_path):
    return filled(tmp_path, make_key(), bagging)[0]


@pytest.mark.parametrize("damage", PLAIN.values(), ids=PLAIN)
def test_what_a_failed_copy_leaves_is_refused(sheet, damage):
    damage(key_path(sheet.stem))
    with pytest.raises(UsageError, match="is damaged"):
        read_scores(sheet)
    for suffix in (".xlsx", ".xls", ".ods", ".csv"):
        (copy := sheet.with_stem("copie é").with_suffix(suffix)).write_bytes(sheet.read_bytes())
        damage(copy)
        with pytest.raises(DataError, match="copie é"):
            read_scores(copy)


def with_rows(sheet, rows):
    """A copy of the workbook, with more XML at the end of its table."""
    path = sheet.with_stem("more")
    with zipfile.ZipFile(sheet) as old, zipfile.ZipFile(path, "w", 8, compresslevel=1) as new:
        for name in old.namelist():
            before, end, after = old.read(name).partition(b"</sheetData>")
            with new.open(name, "w") as file:
                file.writelines([before, *(rows if end else ()), end, after])
    return path


@pytest.mark.parametrize(
    "rows",
    [
        [b'<row r="100000"><c r="ZZ100000"><v>1</v></c></row>'],
        [b'<row r="1048576"><c r="A1048576"><v>1</v></c></row>'],
        [b'<row r="99"><c r="A99" t="inlineStr"><is><t>', *[b"a" * 2**20] * 200, b"</t></is></c>"],
    ],
    ids=["a far cell", "the last row", "a zip bomb"],
)
def test_a_small_workbook_that_opens_to_a_huge_one_is_refused(sheet, rows, monkeypatch):
    monkeypatch.setenv("RUST_BACKTRACE", "1")
    with pytest.raises(DataError, match=r"far larger|cannot be read"):
        read_scores(with_rows(sheet, rows))


def test_so_is_one_that_repeats_a_cell(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as file:
        file.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        file.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        file.writestr("content.xml", ODS.replace("\n", ""))
    with pytest.raises(DataError, match="far larger"):
        read_scores(tmp_path / "a.ods")


def test_a_csv_file_that_is_cut_within_a_number_or_never_ends_is_refused(tmp_path, caplog):
    write_sheet(make_key("object_in_container", possible=30), path := tmp_path / "a.csv")
    header, row, *_ = path.read_text().splitlines()
    path.write_text(whole := f"{header}\n{row.rstrip(',')},12,12,,,")
    assert read_scores(path)[1].results[0].points == 24
    for text, message in ((whole[:-4], "truncated"), (whole + "\nx" * 10**6, "over 30,000 rows")):
        path.write_text(text)
        with pytest.raises(DataError, match=message):
            read_scores(path)
    assert len(caplog.records) == 10


@pytest.mark.parametrize("change", [{"starts": []}, {"policies": {}}, {"rollouts": [[0, "Kilo"]]}])
def test_a_key_at_odds_with_itself_is_refused(sheet, change):
    path = key_path(sheet.stem)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UsageError, match="is damaged"):
        read_scores(sheet)


@pytest.mark.parametrize("change", [{"setup": "a\x01"}, {"termination": ["a"] * 20_000}])
def test_a_protocol_that_no_workbook_can_hold_is_refused(change):
    with pytest.raises(UsageError, match=next(iter(change))):
        Protocol.parse(load_protocol("bag_grocery").model_dump() | change)
