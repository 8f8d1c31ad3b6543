"""Packages whose public names load on first use, so that importing one costs nothing."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from importlib import import_module
from typing import Any

from egoverse.extras import needs_extra


def lazy_names(package: str, homes: Mapping[str, str], extra: str = "") -> Callable[[str], Any]:
    """A module's `__getattr__`. `homes` gives the submodule of each name."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with needs_extra(extra) if extra else nullcontext():
            return getattr(import_module(f"{package}.{homes[name]}"), name)

    return find
