"""One long step, with nothing finished yet, still shows that work goes on."""

import io
import logging
import time

import pytest

from egoverse.db import add, adding, runners, select, sync, syncing
from egoverse.db.daemon import run_pass
from tests.db.helpers import make_demo


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("bar", "owner", "step"),
    [
        ("Storing", adding._Intake, "bundle"),
        ("Converting", runners, "run_job"),
        ("Syncing", syncing._Folder, "_fetch"),
    ],
)
def test_a_bar_appears_during_the_first_step(embedded, tmp_path, monkeypatch, bar, owner, step):
    terminal, real, seen = Terminal(), getattr(owner, step), []

    def held_up(*args, **options):
        deadline = time.monotonic() + 60
        while bar not in terminal.getvalue() and time.monotonic() < deadline:
            time.sleep(0.05)
        seen.append(bar in terminal.getvalue())
        return real(*args, **options)

    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setattr(owner, step, held_up)
    add(make_demo(tmp_path / "a.hdf5"))
    sync(select(), tmp_path / "synced")
    assert seen == [True]


def test_the_worker_names_a_job_when_it_starts(embedded, tmp_path, monkeypatch, caplog):
    add(make_demo(tmp_path / "a.hdf5"), upload_only=True)
    real, seen = runners.run_job, []

    def noting(job):
        seen.append(job.episode_id in caplog.text)
        return real(job)

    monkeypatch.setattr(runners, "run_job", noting)
    with caplog.at_level(logging.INFO, "egoverse"):
        run_pass(embedded)
    assert seen == [True]
