import logging
import signal
import sys
import time
from contextlib import closing

import click

from egoverse.cli.output import json_option, print_json


@click.command("worker")
@click.option("--once", is_flag=True, help="Stop when nothing is left to do. This is the default.")
@click.option(
    "--every",
    type=click.FloatRange(0.1, 1e7),
    metavar="SECONDS",
    help="Keep running, and pause this long between passes.",
)
@click.option("--workers", type=click.IntRange(1), help="Jobs at a time.  [default: CPUs]")
@click.option("--ray", metavar="ADDRESS", help="Run the jobs on this Ray cluster, such as 'auto'.")
@json_option
def command(
    once: bool, every: float | None, workers: int | None, ray: str | None, as_json: bool
) -> None:
    """Register uploads, then convert, validate and preview them.

    Any number of workers may run at once, and each may be killed at any time.
    """
    from egoverse.db import EgoDB
    from egoverse.db.daemon import run_pass
    from egoverse.db.faults import UnavailableError
    from egoverse.db.runners import PoolRunner, RayRunner
    from egoverse.processes import usable_cores

    if once and every:
        raise click.UsageError("give --once or --every, not both")
    db = EgoDB()
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(0 if every else 1))
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, before))
    if every:
        click.echo(f"Looking for work in {db} and {db.stores.root} every {every:g} s", err=True)
    first = True  # what held jobs up, such as a missing extra, may have been mended
    while True:
        try:
            runner = RayRunner(ray, workers) if ray else PoolRunner(workers or usable_cores())
            with closing(runner):
                counts, first = run_pass(db, runner, eager=first), False
            if as_json:
                print_json(counts)
            elif counts or not every:
                done = ", ".join(f"{count:,} {state}" for state, count in counts.items())
                click.echo(done or "Nothing to do", err=True)
        except (UnavailableError, OSError) as error:
            if not every:
                raise
            logging.getLogger(__name__).warning("%s; trying again at the next pass", error)
        if not every:
            return
        time.sleep(every)
