"""What the client makes of a server that is not one, or that breaks off."""

import socketserver
import threading

import pytest

from egoverse.db import client
from egoverse.db.server_files import EpisodeStore
from egoverse.errors import EgoVerseError

OURS = f"{client.API_HEADER}: {client.API_VERSION}"


def answer(status, *headers, body=b"", length=None):
    size = f"Content-Length: {len(body) if length is None else length}"
    lines = [f"HTTP/1.1 {status}", "Connection: close", size, *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


@pytest.fixture
def answering(monkeypatch):
    """`answering(*answers)` is the address of a server that gives these, and repeats the last."""
    answers = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            head = b"".join(iter(self.rfile.readline, b"\r\n")).lower()
            self.rfile.read(int(head.partition(b"content-length:")[2][:20].split(b"\r")[0] or 0))
            self.wfile.write(answers.pop(0) if answers[1:] else answers[0])

    monkeypatch.setattr(client, "_RETRIES", client._RETRIES.new(backoff_factor=0))
    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("EGOVERSE_URL", url := f"http://127.0.0.1:{server.server_address[1]}")
        monkeypatch.setenv("EGOVERSE_TOKEN", "ego_x")
        yield lambda *given: answers.extend(given) or url
        server.shutdown()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (b"", "cannot reach"),
        (b"SSH-2.0-OpenSSH_9\r\n", "cannot reach"),
        (answer("200 OK", body=b"<html>Sign in</html>"), "not as an EgoDB"),
        (answer("200 OK", body=b"{}"), "not as an EgoDB"),
        (answer("401 Unauthorized"), "any proxy"),
        (answer("503 Busy", "Retry-After: 86400"), "503 Busy"),
        (answer("301 Moved", "Location: https://127.0.0.1/"), "redirects to 'https://127.0.0.1/'"),
        (answer("200 OK", f"{client.API_HEADER}: 2"), "has version 2"),
        (answer("200 OK", OURS), "not JSON"),
        (answer("200 OK", OURS, body=b"[" * 100_000), "not JSON"),
        (answer("200 OK", OURS, body=b'{"count', length=40), "broke off"),
        (answer("200 OK", OURS, body=bytes(1 << 19), length=10**30), "over 1,024 MiB"),
        (answer("500 Oops", OURS, body=b"[" * 100_000), "500 Oops"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_strange_answer_is_named(answering, cli, given, message):
    answering(given)
    assert message in cli("ls", "--count", status=1).stderr


def test_a_file_is_fetched_again_and_never_taken_from_the_wrong_answer(answering):
    cut, part = (answer("206 Part", OURS, body=body, length=2) for body in (b"c", b"cd"))
    url = answering(cut, part, answer("200 OK", OURS, body=b"abcdef"))
    store = EpisodeStore(client.Client(url, "ego_x"), "e1")
    assert store.get("key", (2, 4)) == b"cd"
    with pytest.raises(EgoVerseError, match="answers 200"):
        store.get("key", (2, 4))


@pytest.mark.parametrize("url", ["egodb", "http://[", "http://127.0.0.1:1/login?token=ego_secret"])
def test_a_mistyped_address_is_refused_and_not_repeated(cli, monkeypatch, url):
    monkeypatch.setenv("EGOVERSE_URL", url)
    said = cli("ls", status=1).stderr
    assert "must be an address" in said and "secret" not in said
