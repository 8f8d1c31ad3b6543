"""The `egoverse` command. Each module of `commands/` defines one subcommand, named `command`."""

import atexit
import gc
import logging
import sys
from typing import Any

import click

from egoverse.cli import commands
from egoverse.cli.group import PackageGroup
from egoverse.errors import EgoVerseError


class _Main(PackageGroup):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `ls | head` expects
        except (EgoVerseError, OSError) as error:
            raise click.ClickException(str(error)) from error


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        click.echo(prefix + self.format(record), err=True)


@click.group(cls=_Main, package=commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="egoverse")
def main() -> None:
    """Egocentric recordings in; a queryable dataset and co-trained robot policies out."""
    log = logging.getLogger("egoverse")
    log.handlers = [_Messages()]
    log.setLevel(logging.INFO)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    """It is a fifth of a short command's time. PyTorch's Triton lists what is left as leaks."""
    if "torch" not in sys.modules:
        gc.freeze()
