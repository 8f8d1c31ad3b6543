import os
from contextlib import suppress
from pathlib import Path

import click


@click.command("serve")
@click.argument("run", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--robot", help="Its config file, or a, b or c. Default: as in the training data.")
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--prompt", help="The instruction for requests that bring none.")
def command(run: Path, robot: str | None, host: str, port: int, prompt: str | None) -> None:
    """Serve a trained policy to a robot, in openpi's websocket protocol.

    A host other than loopback needs a secret in EGOVERSE_POLICY_KEY, which clients then send.
    """
    from egoverse.control.protocol import KEY_VARIABLE
    from egoverse.embodiments.robot import load_robot
    from egoverse.policy.serving import RobotPolicy
    from egoverse.policy.serving_socket import PolicyServer, check_host

    check_host(host, key := os.environ.get(KEY_VARIABLE))
    config = load_robot(robot) if robot else None
    click.echo(f"Loading {run}", err=True)
    policy = RobotPolicy.load(run, config, prompt)
    with PolicyServer(policy, host, port, key) as server:
        click.echo(f"Serving {policy.robot.embodiment} at {server.url}", err=True)
        with suppress(KeyboardInterrupt):
            server.wait()
