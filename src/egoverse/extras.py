"""Optional dependencies."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from egoverse.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str, last_python: tuple[int, int] | None = None) -> Iterator[None]:
    """Wrap imports, so that a missing package names the extra that brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if last_python and sys.version_info[:2] > last_python:
            raise MissingExtraError(
                f"this needs {error.name}, which has no build for this Python: run it where "
                f"egoverse is installed with the '{extra}' extra on Python "
                + ".".join(map(str, last_python))
            ) from error
        # For a package that is installed, pip only adds what the extra requires.
        command = shlex.join([sys.executable, "-m", "pip", "install", f"egoverse[{extra}]"])
        raise MissingExtraError(
            f"this needs {error.name}, which comes with the '{extra}' extra: run {command}"
        ) from error
