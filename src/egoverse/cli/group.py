"""A command group whose subcommands are the modules of a package."""

import pkgutil
from importlib import import_module
from types import ModuleType
from typing import Any

import click

from egoverse.errors import nearest


class PackageGroup(click.Group):
    """Each module defines one subcommand, named `command`, and is imported only when needed."""

    def __init__(self, *args: Any, package: ModuleType, **options: Any) -> None:
        super().__init__(*args, **options)
        self._package = package

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(self._package.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return import_module(f"{self._package.__name__}.{cmd_name}").command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, known = args[0], self.list_commands(ctx)
        if name not in known and not ctx.resilient_parsing:
            ctx.fail(f"No such command {name!r}. The nearest are {nearest(name, known, 3)}.")
        return super().resolve_command(ctx, args)
