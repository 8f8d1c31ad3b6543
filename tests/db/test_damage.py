"""Every reader, on damaged input: the right answer or an EgoVerseError, in little memory."""

import json
import os
import random
import shutil
import sqlite3
import tracemalloc
import unicodedata
from contextlib import closing, suppress
from functools import partial
from itertools import count

import pytest

from egoverse.db import EgoDB, Query, add, ledger, receipts, select, sync
from egoverse.db.backup import back_up, restore
from egoverse.db.daemon import run_pass
from egoverse.db.filters import parse_where
from egoverse.db.fsck import fsck
from egoverse.db.queue import reprocess, status
from egoverse.db.registry import import_registry
from egoverse.db.streaming import _entries
from egoverse.db.tables import COLUMNS
from egoverse.db.withdrawing import withdraw
from egoverse.errors import EgoVerseError
from tests.db.helpers import assert_readable, fill, ids, make_demo, make_zarr, write_registry

ROUNDS = 25
ODD = [None, True, -1, 1.5, 10**30, 1e999, "", "x", "\0", "\ud800", "../x", [], [[]], {}, {"a": 1}]


def replaced(value, rng):
    """A JSON value with one of its parts swapped for an odd one."""
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.1:
        return rng.choice(ODD)
    value, key = (
        value.copy(),
        rng.choice(list(value if isinstance(value, dict) else range(len(value)))),
    )
    value[key] = replaced(value[key], rng)
    return value


def versions(good, rng):
    yield from (b"", b"\x89PNG\r\n" + rng.randbytes(300), b"[" * 100_000, b"[]", b'{"version": 2}')
    for _ in range(ROUNDS):
        at = rng.randrange(len(good))
        yield rng.choice([good[:at], good[:at] + rng.randbytes(1) + good[at + 1 :]])
        with suppress(ValueError):
            yield json.dumps(replaced(json.loads(good), rng)).encode()


def attack(path, read):
    """Returns what `read` gave for the versions that it did not refuse. The last has 1.9 GB."""
    good, results = path.read_bytes(), []
    for data in versions(good, random.Random(path.suffix)):
        path.write_bytes(data)
        with suppress(EgoVerseError):
            results.append(read())
    path.write_bytes(good)
    os.truncate(path, 1_900_000_000)
    tracemalloc.start()
    try:
        with suppress(EgoVerseError):
            results.append(read())
        assert tracemalloc.get_traced_memory()[1] < 300 << 20
    finally:
        tracemalloc.stop()
    path.write_bytes(good)
    return results


@pytest.fixture
def filled(embedded, tmp_path):
    for seed, name in enumerate("ab"):
        add(make_zarr(tmp_path / f"in/{name}.zarr", seed), embedded, scene=name, operator=name)
    return embedded


@pytest.mark.parametrize("of_folder", [False, True])
def test_pins(filled, tmp_path, of_folder):
    def read():
        selection = select(pin)
        assert len(selection.open(0)) == 12 and 0 <= selection.hours < 1e6
        selection.save(tmp_path / "again.json")

    select(tmp_path / "in" if of_folder else None).save(pin := tmp_path / "pin.json")
    attack(pin, read)


def test_filter_files(filled, tmp_path):
    filters = {"lab": ["rl2"], "num_frames": {"min": 1}, "search": "fold", "operator": {"not": "c"}}
    query = {"filters": filters, "hours": 1, "balance": ["scene"], "hold_out": {"scene": ["a"]}}
    (path := tmp_path / "filters.yaml").write_text(json.dumps(query))
    attack(path, lambda: select(path).save(tmp_path / "pin.json"))


def test_conditions(db):
    fill(db, [{}])
    rng, keys = random.Random(0), [*COLUMNS, "search", "annotation", ""]
    signs = ["=", "!=", ">=", "<", "~", "=="]
    parts = [*"%_\\',.1é \0\udc80-", "..", "1e999", "nan", "9" * 30, "true", "0001-01-01", "+23:00"]
    parts += ["9999-12-31", "T00:00", "human", "x" * 60_000]
    for _ in range(12 * ROUNDS):
        value = "".join(rng.choices(parts, k=rng.randrange(4)))
        with suppress(EgoVerseError):
            filters = parse_where([rng.choice(keys) + rng.choice(signs) + value])
            assert list(db.rows(filters, limit=5)) or db.explain_empty(filters)


def test_registries(embedded, tmp_path):
    spans = '[{"label": "a", "start_seconds": 0, "end_seconds": 1}]'
    rows = [{"segments": spans, "objects": '{"a b",c}', "created_at": "2026-07-27 03:38:37+00"}]
    path = write_registry(tmp_path / "registry.csv", rows)
    attack(path, partial(import_registry, str(path), embedded))
    odd = [{name: ascii(value)} for name in rows[0] for value in ODD]
    odd += [{"segments": spans.replace("0", text)} for text in ("9" * 400, "NaN", "{}")]
    assert import_registry(str(write_registry(path, odd)), embedded).refused
    embedded.close()
    (other := tmp_path / "registry.sqlite").write_bytes(b"")
    with pytest.raises(EgoVerseError, match="no table episodes"):
        import_registry(f"sqlite:///{other}", embedded)
    json.dumps(list(embedded.rows()), allow_nan=False)


def test_a_damaged_journal_never_loses_a_hold_out(filled, tmp_path):
    sync(wanted := select(None, Query(hold_out={"scene": "b"})), to := tmp_path / "to")
    journal = to / ".egoverse/synced.jsonl"
    found = attack(journal, lambda: select(to).column("held_out").tolist())
    assert all(held == [False, True] for held in found)
    journal.write_bytes(journal.read_bytes().rpartition(b"\n")[0])
    with pytest.raises(EgoVerseError, match="run 'egoverse sync' again"):
        select(to)
    assert not sync(wanted, to).fetched and select(to).column("held_out").tolist() == [False, True]


@pytest.mark.parametrize("name", ["manifest.json", "a.zarr/obs_head_pose/c/0/0"])
def test_objects_in_the_store(filled, tmp_path, name):
    def read():
        _entries.cache_clear()
        shutil.rmtree(tmp_path / "to", ignore_errors=True)
        failed, problems = sync(a, tmp_path / "to").failed, fsck(filled, deep=True)
        assert problems or not failed
        return a.open(0)["obs_head_pose"].tolist()

    a = select(None, {"scene": "a"})
    [path], good = (filled.home / "store/episodes/a").glob(f"*/{name}"), read()
    assert all(found == good for found in attack(path, read))


def test_the_stores_own_records(filled):
    withdraw(filled, ["b"])
    root, store = filled.home / "store", filled.stores.own
    [note], [receipt] = root.glob("private/ledger/*"), root.glob("episodes/a/*.json")
    for path, read in {
        note: lambda: ledger.in_store(store),
        receipt: lambda: receipts.read(store, str(receipt.relative_to(root))),
        root / "private/operator.key": lambda: EgoDB(filled.home).check_store(),
    }.items():
        good = read()
        assert all(found == good for found in attack(path, read))


def test_sidecars(embedded, tmp_path, monkeypatch):
    add(make_demo(tmp_path / "a.hdf5"), upload_only=True)
    [path] = (embedded.home / "store/inbox").iterdir()
    monkeypatch.setattr("egoverse.db.daemon.drain", lambda *_: ())
    attack(path, lambda: (fsck(embedded), run_pass(embedded), status(embedded)))


def test_a_damaged_sqlite_catalog(cli, filled, tmp_path, monkeypatch):
    def use(content):
        """A new file each time: a command run in this process may still have the last one open."""
        (path := tmp_path / f"{next(numbers)}.sqlite").write_bytes(content)
        monkeypatch.setenv("EGOVERSE_DB", f"sqlite:///{path}")

    def read():
        with closing(EgoDB()) as db:
            return json.dumps(list(db.rows())), select(db), status(db), fsck(db)

    add(make_demo(tmp_path / "a.hdf5"), filled)
    filled.close()
    good, rng, numbers = (filled.home / "catalog.sqlite").read_bytes(), random.Random(0), count()
    use(good)
    assert len(json.loads(read()[0])) == filled.count() > 1
    used = [at for at, byte in enumerate(good) if byte]
    for at in [0, *rng.sample(used, 2 * ROUNDS)]:
        use(rng.choice([good[:at], good[:at] + rng.randbytes(8) + good[at + 8 :]]))
        with suppress(EgoVerseError):
            read()
    use(good[:-4096] + bytes(4096))
    assert "run 'egoverse restore'" in cli("fsck", status=1).stderr
    use(b"")
    assert "run 'egoverse restore'" in cli("status", status=1).stderr


def test_a_catalog_that_is_refused_is_left_unlocked(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "other.sqlite", timeout=0)) as other:
        other.execute("CREATE TABLE episodes (name)")
        with pytest.raises(EgoVerseError, match="another program") as refusal:
            EgoDB(database=f"sqlite:///{path}").count()
        other.execute("SELECT * FROM episodes").fetchall()
        assert other.execute("PRAGMA journal_mode = DELETE").fetchone() == ("delete",), refusal


def test_bad_settings_get_a_message(cli, monkeypatch, tmp_path):
    (file := tmp_path / "file").write_text("not a database" * 100)
    for name, value, message in (
        ("DB", f"postgresql://me:hunter2@/x?host={tmp_path}", "cannot use the database"),
        ("DB", "postgresql://me:hunter2@127.0.0.1:port/x", "postgresql://"),
        ("DB", f"postgresql://me:hunter2@/x?host={tmp_path}&colour=red", "colour"),
        ("DB", "mysql://me:hunter2@/x", "postgresql://"),
        ("DB", "sqlite://", "sqlite:///FILE"),
        ("DB", f"sqlite:///{file}", "is damaged"),
        ("STORE", "gs://bucket", "s3://BUCKET"),
        ("STORE", "s3:/bucket", "s3://BUCKET"),
        ("STORE", "s3://bucket/a/../b", "s3://BUCKET"),
        ("STORE", file, "Not a directory"),
        ("HOME", file, str(file)),
    ):
        with monkeypatch.context() as patch:
            patch.setenv(f"EGOVERSE_{name}", str(value))
            said = cli("status", status=1).stderr
        assert message in said and "hunter2" not in said


@pytest.mark.parametrize("name", ["día uno 数据 한글", "a#1 %41 [b]*?+&=~'"])
def test_names_work_everywhere_in_either_normal_form(cli, db, tmp_path, monkeypatch, name):
    apart = unicodedata.normalize("NFD", name)
    monkeypatch.setenv("EGOVERSE_HOME", str(tmp_path / apart))
    if db.stores.own.access:
        monkeypatch.setenv("EGOVERSE_STORE", f"{db.stores.root}/{name}")
    paths = [make_zarr(tmp_path / f"in/{apart}.zarr"), make_demo(tmp_path / f"in/{apart}.hdf5")]
    said = dict.fromkeys(("task", "lab", "scene", "operator", "objects"), apart)
    assert add(paths[0], **said)[0].episode_hash == name
    add(paths[1], upload_only=True)
    with closing(EgoDB()) as db:
        assert run_pass(db)["done"] == 1
        for form in (name, apart):
            assert ids(select(db, dict.fromkeys([*said, "episode_hash", "search"], form))) == [name]
            assert not list(db.rows({"task": form}, after=form))
            select(db, Query(hold_out={"scene": form})).save(pin := tmp_path / f"{form}.json")
            sync(pin, to := tmp_path / f"to {form}")
            assert select(to).column("held_out").sum() == 1
            with pytest.raises(EgoVerseError, match="no raw files"):
                reprocess(db, [form])
        for source in (db, to):
            assert_readable(source)
        back_up(db, copy := tmp_path / f"copy {apart}")
        db.stores.own.delete_below("episodes")
        assert not restore(copy, db).problems and not fsck(db, deep=True)
        assert withdraw(db, [apart]).episodes == [name] and db.count() == 1 and not fsck(db)
        assert len(list(copy.glob("store/episodes/*"))) == 1
