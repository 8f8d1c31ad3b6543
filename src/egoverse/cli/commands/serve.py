import os
from contextlib import suppress
from pathlib import Path

import click

from egoverse.errors import UsageError


@click.command("serve")
@click.argument("run", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--robot", help="Its config file, or a, b or c. Default: the one it was trained for.")
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--prompt", help="The instruction for requests that bring none.")
def command(run: Path, robot: str | None, host: str, port: int, prompt: str | None) -> None:
    """Serve a trained policy to a robot, in openpi's websocket protocol.

    A host other than loopback needs a secret in EGOVERSE_POLICY_KEY, which clients then send.
    """
    from egoverse.control.protocol import KEY_VARIABLE
    from egoverse.embodiments.robot import load_robot
    from egoverse.policy.serving import RobotPolicy, default_robot
    from egoverse.policy.serving_socket import PolicyServer, check_host

    check_host(host, key := os.environ.get(KEY_VARIABLE))
    config = load_robot(robot) if robot else None
    click.echo(f"Loading {run}", err=True)
    from egoverse.policy import Policy

    policy = Policy.load(run)
    config = config or default_robot(policy)
    if prompt and not policy.text:
        raise UsageError(f"{run} was trained without language, so it cannot follow a --prompt")
    with PolicyServer(RobotPolicy(policy, config, prompt=prompt), host, port, key) as server:
        click.echo(f"Serving {config.embodiment} at {server.url}", err=True)
        if config.uncalibrated:
            click.echo(
                f"Warning: the front camera's pose is nominal ({', '.join(config.uncalibrated)} "
                "arm), which is right for the simulator alone. For real hardware, pass a "
                "calibrated config as --robot.",
                err=True,
            )
        with suppress(KeyboardInterrupt):
            server.wait()
