import click

from egoverse.cli import studies
from egoverse.cli.group import PackageGroup


@click.group("study", cls=PackageGroup, package=studies)
def command() -> None:
    """Measure whether human data helps a robot, and which."""
