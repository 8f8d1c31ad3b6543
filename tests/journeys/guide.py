"""Follows a guide in docs/guides as it is written, in the environment that it installs."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress

from tests.installed import ROOT, install

_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
"""Threads that spin while they wait for each other crawl on a busy machine."""
TIME_LIMIT_S = 1800
"""A journey is dozens of processes, and takes many times longer on a busy machine."""


class Guide:
    """`swaps` replaces words that a reader replaces too, such as an address or a step count."""

    def __init__(self, name, folder, swaps):
        text = (ROOT / "docs/guides" / f"{name}.md").read_text(encoding="utf-8")
        sections = (part.partition("\n") for part in text.split("\n## ")[1:])
        self._blocks = {heading: _BLOCK.findall(body) for heading, _, body in sections}
        self.folder, self.swaps = folder / "mis datos 数据", dict(swaps)
        self.folder.mkdir(parents=True)
        extras = re.search(r"pip install [^\[\n]*\[(.*?)\]", text)
        self.bin = install(folder / "venv", *(extras[1].split(",") if extras else ()))
        self.env = {**os.environ, "PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}"}
        self.env |= ONE_THREAD
        for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):  # or each command compiles anew
            self.env.pop(name, None)

    def block(self, heading, number=0, language="sh"):
        code = [code for kind, code in self._blocks[heading] if kind == language][number]
        words = "|".join(map(re.escape, self.swaps))  # in one pass: a free port may hold "8080"
        return re.sub(words, lambda word: str(self.swaps[word[0]]), code)

    def shell(self, script):
        """Its standard output. Every command must succeed."""
        with self._start(script, subprocess.PIPE) as process:
            output, errors = process.communicate()
        assert process.returncode == 0, f"{script}\n{output}\n{errors}"
        return output

    def run(self, heading, number=0):
        return self.shell(self.block(heading, number))

    def serve(self, heading, number=0):
        """A context in which a block keeps running, as in a terminal of its own."""
        return self._start(self.block(heading, number), None)

    def _start(self, script, errors):
        command = ["bash", "-euo", "pipefail", "-c", script]
        return running(command, cwd=self.folder, env=self.env, stderr=errors)


@contextmanager
def running(command, **options):
    """It and its children end with the block, by force if they must."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, process_group=0, **pipes, **options) as process:
        try:
            yield process
        finally:
            for number in (signal.SIGTERM, signal.SIGKILL):
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, number)
                with suppress(subprocess.TimeoutExpired):
                    if not process.stdout.closed:
                        process.communicate(timeout=120)
                    break
