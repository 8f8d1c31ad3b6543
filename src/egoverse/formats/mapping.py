"""Mapping files, which describe a lab's own layout to one source."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from egoverse.config import Config, read_yaml
from egoverse.errors import UsageError

MAPPING_FILE = "egoverse.yaml"
"""A mapping file of this name applies to its folder and the folders below."""


def read_mapping(path: Path, formats: Iterable[str]) -> dict[str, Any]:
    """The file's values, with its own path as `origin`."""
    values, formats = read_yaml(path), list(formats)
    if values.get("format") not in formats:
        raise UsageError(f"{path} needs a line 'format: NAME', with one of {', '.join(formats)}")
    return {**values, "origin": str(path.absolute())}


def parse_mapping[ConfigT: Config](
    schema: type[ConfigT], options: Mapping[str, Any], preset: Mapping[str, Any] | None = None
) -> ConfigT:
    """A mapping file's values, laid over those of a layout that was recognised."""
    values = {key: value for key, value in options.items() if key not in ("format", "origin")}
    return schema.parse({**(preset or {}), **values}, options.get("origin", "the mapping"))
