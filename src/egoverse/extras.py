"""Optional dependencies."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from egoverse.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap imports, so that a missing package names the extra that brings it."""
    try:
        yield
    except ModuleNotFoundError as error:
        # For a package that is installed, pip only adds what the extra requires.
        command = shlex.join([sys.executable, "-m", "pip", "install", f"egoverse[{extra}]"])
        raise MissingExtraError(
            f"this needs {error.name}, which comes with the '{extra}' extra: run {command}"
        ) from error
