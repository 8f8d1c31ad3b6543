"""docs/guides/operator.md, from the wheel, on real servers that are then lost."""

import json
import shutil
import time
import urllib.request
from contextlib import closing, contextmanager, suppress

import pytest

from egoverse.bench.servers import Minio, Postgres, free_port
from egoverse.db import select, sync
from egoverse.db.access import identify
from egoverse.db.editing import Edit, edit
from egoverse.db.egodb import EgoDB
from egoverse.db.remote import RemoteDB
from egoverse.db.results import Scores, read, record
from egoverse.db.views import View
from egoverse.errors import EgoVerseError
from tests.conftest import require
from tests.db.helpers import RESULT, assert_readable, make_demo, make_zarr
from tests.journeys.guide import TIME_LIMIT_S, Guide

pytestmark = pytest.mark.timeout(TIME_LIMIT_S)

LAB = "Zürich 実験室"
SERVERS = "Start the servers"


@pytest.fixture
def guide(tmp_path, samples):
    require(Postgres.find() and Minio.find(), "PostgreSQL or minio is not installed")
    with Postgres() as postgres:
        swaps = {"5432": postgres.port, "9000": free_port(), "8080": free_port()}
        swaps |= {"PASSWORD OF THE ROLE": postgres.url().split(":")[2].partition("@")[0]}
        swaps |= {"mylab": f"'{LAB}'", "--every 10": "--every 0.5 --workers 1"}
        guide = Guide("operator", tmp_path, swaps | {"/mnt/backup/egoverse": "'copia ñ'"})
        guide.env["PATH"] += f":{Postgres.find()}"
        guide.env |= {"HOME": str(tmp_path), "MINIO_CI_CD": "on"}  # it then reserves no memory
        shutil.copy(samples / "registry/episodes.csv", guide.folder)
        yield guide


def until(done):
    deadline = time.monotonic() + TIME_LIMIT_S / 3
    while time.monotonic() < deadline:
        with suppress(OSError):
            if done():
                return
        time.sleep(0.2)
    pytest.fail("it never happened")


@contextmanager
def empty_servers(guide):
    health = f"http://127.0.0.1:{guide.swaps['9000']}/minio/health/cluster"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with guide.serve(SERVERS, 0):
        until(lambda: direct.open(health, timeout=10))
        assert "Backup    none" in guide.run(SERVERS, 1)
        yield
    guide.shell('dropdb --force egoverse; rm -rf store "$EGOVERSE_HOME"')


@contextmanager
def web_app(guide):
    with guide.serve(SERVERS, 2) as web:
        assert "/login?token=" in web.stdout.readline()
        yield


def test_the_operators_guide(guide, cli, monkeypatch, tmp_path):
    guide.run("Settings")
    url, elsewhere = f"http://127.0.0.1:{guide.swaps['8080']}", guide.env
    exported = guide.shell("source egoverse.env; env -0").split("\0")[:-1]
    guide.env = dict(line.split("=", 1) for line in exported)

    @contextmanager
    def as_operator():
        with monkeypatch.context() as patch:
            for name, value in guide.env.items():
                patch.setenv(name, value)
            with closing(EgoDB()) as db:
                yield db

    make_demo(guide.folder / "recordings/día 1.hdf5")
    make_zarr(guide.folder / "recordings/toma 一.zarr", lab="")
    with empty_servers(guide), web_app(guide), guide.serve(SERVERS, 3):
        token = guide.swaps["ego_..."] = guide.run("Admit a lab", 0).strip()
        with monkeypatch.context() as patch:
            patch.setattr(guide, "env", elsewhere | {"EGOVERSE_HOME": str(tmp_path / "lab")})
            guide.run("Admit a lab", 1)
        lab = RemoteDB(url=url, token=token)
        guide.run("Import the published registry")
        until(lambda: lab.count({"lab": LAB, "status": "ready"}) == 2)
        assert lab.count() == 7630 + 2
        with as_operator() as db:
            cli("add", make_zarr(tmp_path / "leaves.zarr", 1), "--lab", LAB, "--operator", "Cy")
            select(lab, {"lab": LAB}).save(pin := tmp_path / "pin.json")
            spans = Edit.parse({"spans": [{"new": {"text": "fold it", "start": 0, "end": 5}}]})
            assert edit(View(db, identify(db, token)), "toma 一", spans) == 2
            record(lab, Scores.parse({"lab": LAB, "sheet": "s", "results": [RESULT]}))
            stolen = json.loads(cli("token", "create", "ada", "--json").stdout)
            guide.run("Back up")
            cli("withdraw", "--operator", "Cy", "--yes")
            cli("token", "revoke", stolen["id"])
        rows, results = list(lab.rows({"lab": LAB})), read(lab)
    assert not list((guide.folder / "copia ñ").rglob("leaves*"))

    with empty_servers(guide):
        assert guide.run("Restore") == ""  # fsck lists no problem and no orphan
        with web_app(guide):
            assert (list(lab.rows({"lab": LAB})), read(lab)) == (rows, results) and results
            assert lab.count() == 7630 + 2 and lab.count({"operator": "Bo"}) == 2
            with pytest.raises(EgoVerseError, match="revoked"):
                RemoteDB(url=url, token=stolen["token"]).count()
            assert select(lab, {"annotation": "fold it", "lab": LAB}).open(0).annotations
            report = sync(pin, tmp_path / "synced", lab)
            assert report.fetched == 2 and list(report.lost) == ["leaves"]
            assert not select(tmp_path / "synced/toma 一.zarr").open(0).annotations
            assert_readable(tmp_path / "synced")
            with as_operator():
                again = make_zarr(tmp_path / "more.zarr", 2)
                assert "has withdrawn" in cli("add", again, "--operator", "cy", status=1).stderr
                cli("user", "add", "bo", "--lab", LAB)  # the log's ids go on from where they were
