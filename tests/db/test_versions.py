"""The first release's catalog and pin. If the schema differs, migrate: never change a specimen."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from egoverse.db import EgoDB, access, catalog, results, select, tables
from egoverse.db.queue import reprocess
from egoverse.errors import UsageError
from tests.db.helpers import fill, ids

SPECIMENS = Path(__file__).with_name("specimens")
OURS = "2026-01-03-10-33-28-514000"


def test_the_first_releases_catalog_and_pin_still_open(db):
    served = bool(db.stores.own.access)
    script = (SPECIMENS / f"catalog-1{'.postgresql' * served}.sql").read_text(encoding="utf-8")
    engine = catalog.create_engine(db._database or f"sqlite:///{db.home}/catalog.sqlite")
    with closing(engine.raw_connection()) as raw:
        (raw.execute if served else raw.executescript)(script)
        raw.commit()
    engine.dispose()
    with db.catalog.read() as connection:
        own = {"include_object": lambda _, name, *__: served or name != "by_num_frames"}
        assert not compare_metadata(MigrationContext.configure(connection, opts=own), tables.schema)
    assert all(db.catalog.rows(table.select()) for table in tables.schema.sorted_tables)

    pin = select(SPECIMENS / "pin-1.json")
    assert ids(pin) == [OURS, "e0000"] and pin.lost == {"e0001": "withdrawn on 2027-01-02"}
    assert pin.column("held_out").tolist() == [False, True]
    assert ids(select(db, {"search": "COCINA Ñ", "objects": "cup"})) == [OURS]
    assert ids(select(db, {"annotation": "lift"})) == ["e0000"]
    assert access.identify(db, "ego_specimen").roles == {"rl2": "admin"}
    assert [result.score for result in results.read(db)] == [1]
    assert reprocess(db, [OURS]) == [OURS]
    access.set_role(db, access.OWNER, "bo", "rl2", "viewer")
    assert access.read_log(db, access.OWNER, 1)[0]["subject"] == "bo"


def test_todays_pin_is_written_as_the_specimen_is(embedded, tmp_path):
    fill(embedded, [{}])
    select().save(tmp_path / "pin.json")
    new, old = (
        json.loads(p.read_text()) for p in (tmp_path / "pin.json", SPECIMENS / "pin-1.json")
    )
    assert new.keys() == old.keys()
    assert new["egoverse_pin"] > old["egoverse_pin"] or new["columns"] == old["columns"]


def test_an_older_catalog_is_migrated_and_a_newer_one_refused(db, tmp_path, monkeypatch):
    fill(db, [{}])
    shutil.copytree(Path(catalog.__file__).with_name("migrations"), tmp_path / "migrations")
    following = str(int(tables.VERSION) + 1)
    (tmp_path / "migrations/versions/next.py").write_text(
        f"from alembic import op\nrevision, down_revision = {following!r}, {tables.VERSION!r}\n"
        "def upgrade(): op.execute(\"UPDATE episodes SET task = 'migrated'\")"
    )
    with monkeypatch.context() as patch, closing(EgoDB()) as later:
        patch.setattr(catalog, "__file__", str(tmp_path / "catalog.py"))
        patch.setattr(tables, "VERSION", following)
        assert later.count({"task": "migrated"}) == 1
    with pytest.raises(UsageError, match="newer egoverse"):
        EgoDB().count()
