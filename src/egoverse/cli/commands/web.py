import signal
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path

import click

from egoverse.extras import needs_extra


@click.command("web")
@click.argument(
    "folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True)
@click.option(
    "--no-worker", is_flag=True, help="Leave the conversion of uploads to 'egoverse worker'."
)
@click.option(
    "--max-upload",
    type=click.FloatRange(0, 1024, min_open=True),
    default=50,
    show_default=True,
    metavar="GIB",
    help="The largest recording that it takes.",
)
@click.option(
    "--quota",
    type=click.FloatRange(0, 1 << 20, min_open=True),
    default=500,
    show_default=True,
    metavar="GIB",
    help="What each user may upload in 24 hours.",
)
def command(
    folder: Path | None, host: str, port: int, no_worker: bool, max_upload: float, quota: float
) -> None:
    """Browse, curate and contribute in a browser, and serve the API at /api/episodes.

    It shows the configured EgoDB or, without changing it, a FOLDER of episodes. Open the link that
    it prints; others log in with tokens from 'egoverse token create'.
    """
    from egoverse import settings
    from egoverse.db import EgoDB
    from egoverse.db.scratch import scratch
    from egoverse.db.uploads import Limits

    with needs_extra("web"):
        from egoverse.web.folder_site import folder_site
        from egoverse.web.server import Server
        from egoverse.web.site import Site

    with ExitStack() as stack:
        if folder:
            home = stack.enter_context(scratch(settings.cache_dir("scratch")))
            site = folder_site(folder.absolute(), home)
        else:
            limits = Limits(int(max_upload * 2**30), int(quota * 2**30))
            site = Site(EgoDB(), converts=not no_worker, limits=limits)
            site.db.catalog.analyze_if_grown()
            site.db.check_store()
        server = Server(site, host, port)
        site.census.refresh()
        if not _is_loopback(host):
            click.echo("Warning: tokens travel unencrypted; put an HTTPS proxy in front.", err=True)
        if site.converts and not find_spec("gtsam"):
            click.echo("Warning: videos wait for a restart with the 'track' extra.", err=True)
        click.echo(
            f"Serving {site.folder or site.db}. This link logs you in as its owner:", err=True
        )
        click.echo(server.login_url)
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it tidies up
        stack.callback(signal.signal, signal.SIGTERM, before)
        with suppress(KeyboardInterrupt):
            server.run()


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
