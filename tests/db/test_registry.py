import csv
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from egoverse.db import select, sync
from egoverse.db.catalog import create_engine
from egoverse.db.credentials import own_access, published_access
from egoverse.db.fsck import fsck
from egoverse.db.registry import import_registry
from egoverse.db.store import Store
from egoverse.errors import UsageError
from tests.db.helpers import FRAMES, assert_readable, fill, ids, make_zarr, tree, write_registry

MARCH = """
CREATE SCHEMA app;
CREATE TABLE app.episodes (episode_hash text PRIMARY KEY, operator text, lab text, task text,
    embodiment text, robot_name text, num_frames int, objects text, processed_path text,
    zarr_processed_path text, is_deleted bool);
INSERT INTO app.episodes VALUES
    ('a', 'p', 'rl2', 'fold', 'aria', 'aria_left_arm', 90, '{"a b",c}', 'old', 'v3/a.zarr', false),
    ('b', NULL, 'rl2', 'fold', 'eva', 'eva_bimanual', NULL, NULL, 'old/b', '', false);
"""
LATEST = """
ALTER TABLE app.episodes DROP robot_name, DROP processed_path, ADD rig_name text,
    ADD segments jsonb, ADD created_at timestamptz DEFAULT '2026-07-27 03:38:37+00';
UPDATE app.episodes SET embodiment = 'human_left_arm', rig_name = 'aria_gen1',
    segments = '[{"label": "lift it", "start_seconds": 0, "end_seconds": 1.5}]'
    WHERE episode_hash = 'a';
UPDATE app.episodes SET segments = 'null', is_deleted = true WHERE episode_hash = 'b';
"""


def run_sql(url, text):
    engine = create_engine(url)
    with engine.begin() as connection:
        connection.exec_driver_sql(text)
    engine.dispose()


def test_the_real_registry(cli, db, samples):
    path = samples / "registry/episodes.csv"
    assert json.loads(cli("registry", "import", path, "--json").stdout)["new"] == 7630
    assert db.count({"lab": "rl2"}) == 2083 and len(select()) == 7590
    with path.open(newline="") as file:
        lines = list(csv.DictReader(file))
    assert db.count({"objects": "pink cup"}) == sum(
        '"pink cup"' in line["objects"] for line in lines
    )
    spelled = {line["objects"]: line["episode_hash"] for line in lines}
    for text, names in {"cup": ["cup"], "{}": [], "{cups,saucers}": ["cups", "saucers"]}.items():
        assert db.row(spelled[text])["objects"] == names


def test_both_forms_of_the_table_from_a_read_only_database(embedded, postgres):
    run_sql(url := postgres.new_database(), MARCH)
    read_only = f"{url}?options=-c%20default_transaction_read_only%3Don"
    assert import_registry(read_only).new == 2 and import_registry(read_only).unchanged == 2
    a, b = embedded.rows()
    assert (a["embodiment"], a["rig_name"], a["objects"]) == (
        "human_left_arm",
        "aria",
        ["a b", "c"],
    )
    assert a["zarr_processed_path"] == "s3://rldb/v3/a.zarr" and b["status"] == "unprocessed"
    run_sql(url, LATEST)
    assert import_registry(read_only).changed == 2
    [a] = embedded.rows({"annotation": "lift"})
    assert (a["revision"], a["created_at"], embedded.count()) == (1, "2026-07-27T03:38:37+00:00", 1)
    with pytest.raises(UsageError, match=r"no table app\.episodes"):
        import_registry(postgres.url())


def test_bad_rows_are_named_and_the_rest_go_in(cli, embedded, tmp_path):
    bad = [
        {"episode_hash": "../up"},
        {"num_frames": "1.5"},
        {"zarr_processed_path": "file:///data/x"},
        {"segments": "[1]"},
        {"created_at": "01/02/2026"},
        {"episode_hash": "e0000"},
    ]
    said = cli(
        "registry", "import", write_registry(tmp_path / "r.csv", [{}, *bad, {}]), status=1
    ).stderr
    assert all(f"line {n}:" in said for n in range(3, 9)) and "2 new, 6 refused" in said


@pytest.mark.parametrize("end", ["", ".zarr,"])
def test_a_download_that_was_cut_short_changes_no_row(cli, embedded, end):
    fill(embedded, [{"license": "CC BY-SA 4.0", "rig_name": "aria"}] * 3)
    before, path = list(embedded.rows()), embedded.home / "rows.csv"
    path.write_text(path.read_text().partition("e0001.zarr")[0] + end)
    said = cli("registry", "import", path, "--prune", status=1).stderr
    assert "line 3: the file ends within a row" in said and list(embedded.rows()) == before


def test_publishing_too_late_says_that_it_did_nothing(cli, embedded, tmp_path):
    path = write_registry(tmp_path / "r.csv", [{}, {}])
    assert "private" not in cli("registry", "import", path).stderr
    assert "2 imported episodes are private" in cli("registry", "import", path, "--publish").stderr
    assert not embedded.count({"published": True})


def test_a_pin_says_what_its_registry_replaced_or_dropped(db, tmp_path):
    fill(db, [{}, {}, {}])
    select().save(pin := tmp_path / "pin.json")
    later = str(write_registry(tmp_path / "later.csv", [{"task": "renamed"}, {"num_frames": 5}]))
    assert import_registry(later, prune=True).pruned == 1
    assert select(pin).lost == {
        "e0001": "replaced in its registry",
        "e0002": "deleted from its registry",
    }
    assert select(pin).column("task").tolist() == ["fold"]
    fill(db, [{}, {}, {}])
    assert len(select(pin)) == 3


def test_published_episodes_stream_and_sync_where_they_lie(embedded, minio, user_home, tmp_path):
    bucket = Store(minio.new_bucket(), minio.access)
    (user_home / ".egoverse_env").write_text(
        f"# written by a script\r\nexport R2_ACCESS_KEY_ID={minio.access.key_id}\r\n"
        f"BUCKET={bucket.url[5:]}\n"
        f"R2_SECRET_ACCESS_KEY='{minio.access.secret}'\nR2_SESSION_TOKEN=unused\n"
        f"R2_ENDPOINT_URL={minio.access.endpoint}\n"
    )
    files = tree(make_zarr(tmp_path / "source.zarr", task="debug"))
    for name, data in files.items():
        bucket.put(f"v3/e0000.zarr/{name}", data)
    fill(
        embedded,
        [{"zarr_processed_path": "v3/e0000.zarr/", "num_frames": "", "license": "CC BY-SA 4.0"}],
    )
    assert select().column("num_frames").tolist() == [FRAMES]
    assert select().open(0).metadata.license == "CC BY-SA 4.0"
    assert_readable(embedded)
    sync(embedded, to := tmp_path / "to")
    (to / "e0000.zarr/obs_head_pose/c/0/0").unlink()
    assert sync(embedded, to).fetched_bytes == len(files["obs_head_pose/c/0/0"])
    assert tree(to / "e0000.zarr") == files and ids(select(to, {"task": "fold"})) == ["e0000"]
    assert not fsck(embedded, imported=True)
    bucket.delete_below("v3")
    assert [problem.episode_hash for problem in fsck(embedded, imported=True)] == ["e0000"]


def test_keys_never_cross_accounts_and_their_lack_is_an_error(user_home, monkeypatch):
    with pytest.raises(UsageError, match="there are no keys"):
        _ = Store("s3://bucket", own_access()).client
    (user_home / ".egoverse_env").write_text(
        "R2_ACCESS_KEY_ID=file\nR2_ENDPOINT_URL=http://127.0.0.1:1"
    )
    for name, value in {
        "AWS_ACCESS_KEY_ID": "ours",
        "AWS_SESSION_TOKEN": "t",
        "AWS_ENDPOINT_URL": "http://127.0.0.1:2",
    }.items():
        monkeypatch.setenv(name, value)
    theirs, ours = published_access(), own_access()
    assert (theirs.key_id, theirs.endpoint[-1], theirs.token) == ("file", "1", "")
    assert (ours.key_id, ours.endpoint[-1], ours.token) == ("ours", "2", "t")
    monkeypatch.setenv("R2_ACCESS_KEY_ID", "process")
    assert published_access().key_id == "process"


def test_the_database_of_the_env_file_through_a_stand_in_for_secrets_manager(
    cli, embedded, postgres, user_home, monkeypatch
):
    run_sql(url := postgres.new_database(), MARCH)
    parts = create_engine(url).url
    secret = {
        "HOST": parts.host,
        "port": parts.port,
        "dbname": parts.database,
        "user": parts.username,
        "password": parts.password,
    }

    class Secrets(BaseHTTPRequestHandler):
        def do_POST(self):
            assert json.loads(self.rfile.read(int(self.headers["Content-Length"]))) == {
                "SecretId": "db"
            }
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"SecretString": json.dumps(secret)}).encode())

    (user_home / ".egoverse_env").write_text("SECRETS_ARN=db")
    with HTTPServer(("127.0.0.1", 0), Secrets) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        said = cli("registry", "import", status=1).stderr
        assert "SSL" in said and parts.password not in said
        monkeypatch.setenv("PGSSLMODE", "disable")
        cli("registry", "import")
        server.shutdown()
    assert embedded.count() == 2
