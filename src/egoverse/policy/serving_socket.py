"""The policy server, in openpi's websocket protocol. See docs/serving.md."""

import hmac
import ipaddress
import logging
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Self

from egoverse.control import protocol
from egoverse.errors import EgoVerseError, UsageError
from egoverse.extras import needs_extra
from egoverse.policy.responder import Responder
from egoverse.policy.serving import RobotPolicy

with needs_extra("robot"):
    from websockets.exceptions import ConnectionClosed
    from websockets.http11 import Request, Response
    from websockets.sync.server import ServerConnection, serve

log = logging.getLogger(__name__)

MIN_KEY_LENGTH = 16


def check_host(host: str, key: str | None) -> None:
    """Refuse to be reachable from other machines without a key."""
    try:
        loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = False
    if not loopback and len(key or "") < MIN_KEY_LENGTH:
        raise UsageError(
            f"other machines could reach {host!r}, so set {protocol.KEY_VARIABLE} to a secret of "
            f"{MIN_KEY_LENGTH} characters or more, here and for each client"
        )


class PolicyServer:
    """A context manager that serves in the background; port 0 takes a free one.

    Clients are served one request at a time. With a `key`, each must present it.
    """

    def __init__(
        self, policy: RobotPolicy, host: str = "127.0.0.1", port: int = 8000, key: str | None = None
    ) -> None:
        check_host(host, key)
        self._responder, self._key = Responder(policy), key
        # One thread does all the inference, so PyTorch's pools and caches stay warm.
        self._worker = ThreadPoolExecutor(1, "inference")
        self._worker.submit(self._responder.warm_up).result()
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            raise UsageError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
        self.url = f"ws://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        self._server = serve(
            self._converse,
            sock=listener,
            process_request=self._admit,
            origins=[None],  # a web page must not reach a server on the visitor's loopback
            compression=None,
            max_size=protocol.MAX_MESSAGE_BYTES,
            max_queue=2,
        )

    def __enter__(self) -> Self:
        self._thread = threading.Thread(target=self._server.serve_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.shutdown()
        self._worker.shutdown()

    def wait(self) -> None:
        """Block until the server stops."""
        self._thread.join()

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        given = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if self._key and not hmac.compare_digest(given, f"Api-Key {self._key}".encode()):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "Send Authorization: Api-Key KEY\n")
        return None

    def _converse(self, connection: ServerConnection) -> None:
        timing: dict[str, float] = {}
        with suppress(ConnectionClosed):
            connection.send(protocol.pack(self._responder.metadata))
            for message in connection:
                start_s = time.perf_counter()
                reply = self._worker.submit(self._reply, message).result()
                if isinstance(reply, str):
                    connection.send(reply)
                    continue
                timing["infer_ms"] = 1000 * (time.perf_counter() - start_s)
                connection.send(protocol.pack({**reply, "server_timing": timing}))
                timing["prev_total_ms"] = 1000 * (time.perf_counter() - start_s)

    def _reply(self, message: str | bytes) -> dict[str, Any] | str:
        """A result, or the text that the protocol takes for an error."""
        try:
            if isinstance(message, str):
                raise UsageError("the message is text, not binary")
            return self._responder.answer(protocol.unpack(message))
        except UsageError as error:
            return f"bad observation: {error}; {self._responder.expected}"
        except EgoVerseError as error:
            return str(error)
        except Exception:
            log.exception("a request failed")
            return "the server failed on this request; its log has the cause"
