"""Running the application, with a worker beside it."""

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

import uvicorn

from egoverse.db import uploads
from egoverse.db.daemon import run_pass
from egoverse.db.runners import PoolRunner, Runner
from egoverse.errors import UsageError
from egoverse.web.app import create_app
from egoverse.web.site import Site

log = logging.getLogger(__name__)

_PASS_S, _SWEEP_S = 30, 3600


class Server:
    """It listens from the moment that it is made."""

    def __init__(self, site: Site, host: str = "127.0.0.1", port: int = 0) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=1024)
        except OSError as error:
            raise UsageError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shown = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(
            host, f"[{host}]" if ":" in host else host
        )
        self.site, self.url = site, f"http://{shown}:{self._socket.getsockname()[1]}"
        # No access log: it would hold the tokens of login links.
        options = {"log_level": "warning", "access_log": False, "timeout_graceful_shutdown": 3}
        self._uvicorn = uvicorn.Server(uvicorn.Config(create_app(site), **options))  # type: ignore[arg-type]
        self._stopped = threading.Event()

    @property
    def login_url(self) -> str:
        return f"{self.url}/login?token={self.site.owner_token}"

    def run(self, runner: Runner | None = None) -> None:
        """Serve until a signal comes. Jobs run in a process of their own, or with `runner`."""
        with closing(self._socket), closing(runner or PoolRunner(1)) as jobs:
            if not self.site.folder:
                threading.Thread(target=self._work, args=(jobs,), daemon=True).start()
            try:
                self._uvicorn.run([self._socket])
            finally:
                self._stopped.set()
                self.site.arrived.set()

    @contextmanager
    def in_background(self, runner: Runner | None = None) -> Iterator["Server"]:
        thread = threading.Thread(target=self.run, args=(runner,))
        thread.start()
        try:
            yield self
        finally:
            self._uvicorn.should_exit = True
            thread.join()

    def _work(self, runner: Runner) -> None:
        site, next_sweep, first = self.site, 0.0, True
        while not self._stopped.is_set():
            site.arrived.clear()
            try:
                if site.converts:
                    run_pass(site.db, runner, eager=first)  # a missing extra may be here now
                    first = False
                if time.monotonic() > next_sweep:
                    uploads.sweep(site.db)
                    next_sweep = time.monotonic() + _SWEEP_S
            except Exception as error:  # noqa: BLE001 - the next pass may succeed
                if not self._stopped.is_set():
                    log.warning("the worker's pass failed: %s", error)
            site.arrived.wait(_PASS_S)
