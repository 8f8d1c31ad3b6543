"""The config that a command line asks for, and whether a run can continue under it."""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from egoverse.config import Config, read_yaml
from egoverse.errors import UsageError
from egoverse.paths import user_path
from egoverse.policy import manifest, run_folder
from egoverse.policy.config import TrainConfig, merge

_BUDGETS = {"steps": None, "minutes": None}
_FREE_ON_RESUME = {
    *_BUDGETS,
    *("workers", "precision", "compile"),
    *("log_every", "save_minutes", "validate_every", "wandb"),
}
_ACTIONS = ("window_s", "rotation", "grasp", "fingertips", "frame")
"""The dataset's options that decide what a policy's columns mean."""


def resolve(
    run: Path, file: Path | None, options: Mapping[str, Any], settings: Sequence[str] = ()
) -> TrainConfig:
    """`options`, and then `key.key=value` settings, over the file or else the run's own config.

    A run that starts from another has that one's preset, model and form of actions, unless it
    says otherwise.
    """
    given = {key: value for key, value in options.items() if value is not None}
    given = reduce(merge, map(setting, settings), given)
    if _BUDGETS.keys() & given:
        given = _BUDGETS | given
    last = run_folder.newest(user_path(run))
    if file is None and last:
        file = _stored_config(last)
    written = read_yaml(file) if file else {}
    if file and not written:
        raise UsageError(f"{file} is empty; to train with the defaults, name no config")
    values = merge(written, given)
    if isinstance(init := values.get("init"), str):
        values = _inherit(
            TrainConfig.load(_stored_config(last or run_folder.find(init))), values, bool(last)
        )
    config = TrainConfig.parse(values, file if file and not given else "config")
    if not last:
        _check_effect(config, given.get("dataset", {}))
    return config


def _stored_config(folder: Path) -> Path:
    """After the version is checked, since a newer release's config may have other keys."""
    return manifest.verify(folder, manifest.read(folder)["files"], run_folder.CONFIG)


def _inherit(earlier: TrainConfig, values: dict[str, Any], resuming: bool) -> dict[str, Any]:
    """`values` over what the weights of `earlier` assume."""
    common = earlier.dataset.model_dump(include=set(_ACTIONS))
    base = earlier.model_dump(mode="json", include={"preset", "model"}) | {"dataset": common}
    said = TrainConfig.parse(merge(base | {"dataset": {}}, values))

    def own(name: str) -> dict[str, Any]:
        options = earlier.options(name).model_dump(
            include={*_ACTIONS} - said.dataset.model_fields_set
        )
        return {key: value for key, value in options.items() if value != common[key]}

    if said.embodiments:
        base["embodiments"] = {name: own(name) for name in said.embodiments}
    elif any(map(own, earlier.embodiments)):
        names = earlier.embodiments if resuming else _families(said)
        if any(map(own, names)):
            base["embodiments"] = {name: own(name) for name in names}
    if "embodiments" in base:  # `human:` alone is null in YAML, which would replace them
        listed = values.get("embodiments", {})
        values = values | {"embodiments": {name: own or {} for name, own in listed.items()}}
    return merge(base, values)


def _families(config: TrainConfig) -> list[str]:
    from egoverse import db
    from egoverse.data import families

    return families(db.select(config.dataset.source or config.data, config.dataset.filters))


def _check_effect(config: TrainConfig, keys: Collection[str]) -> None:
    """A checkpoint's config spells out every key for each embodiment, which `dataset` loses to."""
    for key in keys if config.embodiments else ():
        wanted = getattr(config.dataset, key)
        used = (getattr(own, key) for own in config.embodiments.values())
        if not isinstance(wanted, dict) and wanted not in used:
            raise UsageError(
                f"--set dataset.{key} would do nothing, since every embodiment has its own; "
                f"set embodiments.{next(iter(config.embodiments))}.{key}"
            )


def setting(text: str) -> dict[str, Any]:
    path, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set takes KEY=VALUE, such as model.image_size=96, not {text!r}")
    try:
        # Words stay as typed, for the config to convert: YAML would read the scene 010 as 8.
        values: Any = None if value.strip() == "null" else yaml.load(value, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"--set {path}: {value!r} is not a YAML value: {error}") from None
    for key in reversed(path.strip().split(".")):
        values = {key: values}
    return values


def check_resumable(stored: TrainConfig, wanted: TrainConfig, run: Path) -> None:
    """Refuse to continue a run with another model, data or optimiser."""
    if changes := differences(stored, wanted, _FREE_ON_RESUME):
        raise UsageError(
            f"{run} was started with {changes}. Train into another folder, or "
            f"continue it as it was: egoverse train --out {run}"
        )


def differences(stored: Config, wanted: Config, free: Collection[str]) -> str:
    """The first few keys that differ, other than the `free` ones, for a message."""
    before, after = (_flat(config.model_dump(mode="json")) for config in (stored, wanted))
    changes = [
        f"{key} {before.get(key)!r}, not {after.get(key)!r}"
        for key in before | after
        if before.get(key) != after.get(key) and key not in free
    ]
    return "; ".join(changes[:4])


def _flat(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, dict)
        flat |= _flat(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat
