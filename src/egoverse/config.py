"""Typed configs, and the one reader of the YAML files that users write."""

from collections.abc import Hashable
from itertools import chain
from pathlib import Path
from typing import Any, Self

import pydantic
import yaml

from egoverse.errors import UsageError, nearest
from egoverse.paths import user_path

MAX_YAML_BYTES = 4 << 20
MAX_YAML_VALUES = 1_000_000
MAX_YAML_DEPTH = 100


class Config(pydantic.BaseModel):
    """Base of every config: frozen, finite, and strict about unknown keys."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; nearest: {nearest(key, cls.model_fields)}")
        return values

    @classmethod
    def parse(cls, values: Any, origin: object = "config") -> Self:
        """Validate plain data; each fault is reported with `origin` and its key."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            faults = "; ".join(_describe(fault) for fault in error.errors()[:5])
            raise UsageError(f"{origin}: {faults}") from None

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return cls.parse(read_yaml(path), path)


def _describe(fault: Any) -> str:
    where = ".".join(map(str, fault["loc"]))
    message = fault["msg"].removeprefix("Value error, ")
    if not isinstance(fault["input"], dict | list):
        message += f" (got {fault['input']!r:.200})"
    return f"{where}: {message}" if where else message


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        _check_size(node)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        """YAML 1.1 reads 010 as 8 and 1:30 as 90; keep such words as typed."""
        text = str(node.value)
        return int(text) if text.lstrip("-").isdigit() and str(int(text)) == text else text


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_yaml(path: str | Path) -> dict[str, Any]:
    """The mapping in a YAML (or JSON) file; an empty file is an empty mapping."""
    try:
        with user_path(path).open("rb") as file:
            text = file.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    if len(text) > MAX_YAML_BYTES:
        raise UsageError(f"{path} is larger than {MAX_YAML_BYTES >> 20} MiB: not a config")
    try:
        values = yaml.load(text, _Loader)
    except RecursionError:
        raise UsageError(f"{path} is nested over {MAX_YAML_DEPTH} deep") from None
    except UsageError as error:
        raise UsageError(f"{path} {error}") from None
    except (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(values, dict | None):
        raise UsageError(f"{path} must hold 'key: value' lines, not a {type(values).__name__}")
    return values or {}


def _check_size(root: yaml.Node) -> None:
    """Aliases can make a small file expand without end."""
    level, values, characters = [root], 0, 0
    for _ in range(MAX_YAML_DEPTH):
        below: list[yaml.Node] = []
        for node in level:
            if isinstance(node, yaml.ScalarNode):
                characters += len(node.value)
            else:
                below += chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            if values + len(below) > MAX_YAML_VALUES or characters > 4 * MAX_YAML_BYTES:
                raise UsageError(f"expands to more than {MAX_YAML_VALUES:,} values, or 16 MiB")
        level, values = below, values + len(below)
    if level:
        raise RecursionError
