"""`~/.egoverse_env` gives what a shell would, or names the line that it cannot read."""

import random
import subprocess

import pytest

from egoverse.db.credentials import published_settings
from egoverse.errors import UsageError


def test_values_are_read_as_bash_reads_them(user_home):
    rng, path = random.Random(0), user_home / ".egoverse_env"
    parts = ["a", "é", "#", "=", "/+", r"\ ", r"\$", "''", "'b $c #\"'", '"d \\" \\x \'#"']
    values = ["".join(rng.choices(parts, k=rng.randrange(4))) for _ in range(200)]
    forms = ["K{}={}", "export K{}={} # it's a note", "  K{}={};"]
    lines = [rng.choice(forms).format(n, value) for n, value in enumerate(values)]
    path.write_text("\n".join(["# don't", "set -a", "", *lines]))
    script = f'. "$0"; printf "%s\\n" {" ".join(f"{chr(34)}$K{n}{chr(34)}" for n in range(200))}'
    shell = subprocess.check_output(["bash", "-c", script, path], text=True).split("\n")[:-1]
    found = published_settings()
    assert [found[f"K{n}"] for n in range(200)] == shell
    path.write_text("\ufeffKEY = 'x y'\r\n")
    assert published_settings()["KEY"] == "x y"


LINES = [b"A='secret", b"A=secret word", b"A=$secret", b"A: secret", b"A=" + b" " * 60_000 + b"'"]
FILES = [b"<html>", bytes(99), b"A" * 10**6, "A=secret".encode("utf-16")]


@pytest.mark.parametrize("content", LINES + FILES, ids=range(9))
def test_a_damaged_file_is_refused_without_showing_it(user_home, content):
    (user_home / ".egoverse_env").write_bytes(content)
    with pytest.raises(UsageError, match=r"line 1|larger than") as refusal:
        published_settings()
    assert "secret" not in str(refusal.value)
