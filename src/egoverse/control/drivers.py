"""Finding the classes that talk to hardware."""

import inspect
import pkgutil
from typing import Any

from egoverse.control.interfaces import Robot, Teleoperator
from egoverse.embodiments.robot import SIMULATED, RobotConfig
from egoverse.errors import UsageError

DRIVERS = {
    "arx5": "egoverse.control.arx5:Arx5Robot",
    SIMULATED: "egoverse.control.dry_run:DryRunRobot",
}


def connect(config: RobotConfig) -> Robot:
    """The config's `driver`, made with the config and the driver's options."""
    if config.driver is None:
        raise UsageError(
            "the robot's config has no `driver`: name your own `Robot` class there, "
            "or pass --simulated"
        )
    name = DRIVERS.get(config.driver.name, config.driver.name)
    return _make(name, Robot, config, config.driver.options)  # type: ignore[type-abstract]


def teleoperator(name: str, config: RobotConfig) -> Teleoperator:
    """The class `package.module:Class`, made with the config."""
    return _make(name, Teleoperator, config, {})  # type: ignore[type-abstract]


def _make[T](name: str, kind: type[T], config: RobotConfig, options: dict[str, Any]) -> T:
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f"cannot load {name!r} ({error}); give `package.module:Class`, on PYTHONPATH"
        ) from None
    if not (inspect.isclass(found) and issubclass(found, kind)) or inspect.isabstract(found):
        raise UsageError(f"{name} is not a complete subclass of egoverse.control.{kind.__name__}")
    make: Any = found
    try:
        inspect.signature(make).bind(config, **options)
    except TypeError as error:
        raise UsageError(f"{name} cannot take a config and {sorted(options)}: {error}") from None
    return make(config, **options)
