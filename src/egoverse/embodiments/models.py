"""MuJoCo models of a robot's parts, from our MJCF files or from a user's URDF."""

import math
from collections.abc import Collection, Mapping
from pathlib import Path
from xml.etree import ElementTree

from egoverse.embodiments.robot import BUILT_IN, Chain, LinkFrame, RobotConfig
from egoverse.errors import UsageError, check_choice
from egoverse.extras import needs_extra
from egoverse.geometry import poses

with needs_extra("robot"):
    import mujoco

MAX_MODEL_BYTES, MAX_LINKS = 16 << 20, 2000


def load_spec(model: str) -> mujoco.MjSpec:
    """A built-in model by name, or a file. Of a URDF only the kinematics are read."""
    path = Path(model)
    if not path.suffix:
        check_choice("built-in model", model, [file.stem for file in BUILT_IN.glob("*.xml")])
        path = BUILT_IN / f"{model}.xml"
    try:
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise ValueError(f"it is larger than {MAX_MODEL_BYTES >> 20} MiB")
        root = ElementTree.parse(path).getroot()
        copies = math.prod(int(part.get("count", 1)) for part in root.iter("replicate"))
        if copies + sum(part.tag in ("link", "body") for part in root.iter()) > MAX_LINKS:
            raise ValueError(f"it has more than {MAX_LINKS:,} links")
        return _from_urdf(root) if root.tag == "robot" else mujoco.MjSpec.from_file(str(path))
    except (OSError, ElementTree.ParseError, ValueError, LookupError, RecursionError) as error:
        raise UsageError(f"cannot load the robot model {path}: {error}") from None


def _from_urdf(robot: ElementTree.Element) -> mujoco.MjSpec:
    """Meshes are often missing or behind `package://`, and kinematics need none."""
    if any("xacro" in part.tag for part in robot.iter()):
        raise ValueError("it has xacro macros; expand them with `xacro` first")
    for part in list(robot):
        if part.tag not in ("link", "joint"):
            robot.remove(part)
        elif part.tag == "link":
            part[:] = []
    for joint in robot.findall("joint"):
        limit = joint.find("limit")
        if joint.get("type") in ("revolute", "prismatic") and limit is not None:
            # An omitted bound is zero in a URDF; MuJoCo would drop the other bound too.
            limit.attrib = {"lower": "0", "upper": "0"} | limit.attrib
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(robot, "unicode"))
    spec.compiler.fusestatic = False
    spec.compiler.boundmass = spec.compiler.boundinertia = 1e-3
    return spec


def _add_sites(spec: mujoco.MjSpec, frames: Mapping[str, LinkFrame]) -> None:
    for name, frame in frames.items():
        check_choice("link", frame.link, [body.name for body in spec.bodies])
        if taken := spec.site(name):
            taken.name = f"model_{name}"
        spec.body(frame.link).add_site(name=name, pos=frame.xyz, quat=frame.pose[3:], group=5)


def kinematic_model(
    chain: Chain, joints: Collection[str], frames: Mapping[str, LinkFrame]
) -> mujoco.MjModel:
    """The chain's model with a site for each frame. Only `joints` and their followers move."""
    spec = load_spec(chain.model)
    simple = (mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE)
    for name in joints:
        check_choice("joint", name, [joint.name for joint in spec.joints if joint.type in simple])
        if (joint := spec.joint(name)).range[0] > joint.range[1]:
            raise UsageError(f"in {chain.model}, the lower limit of {name!r} is above its upper")
    _add_sites(spec, frames)
    moving = set(joints)
    for rule in list(spec.equalities):
        if rule.type == mujoco.mjtEq.mjEQ_JOINT and rule.name2 in joints:
            moving.add(rule.name1)
        else:
            spec.delete(rule)
    for element in (*spec.keys, *spec.actuators, *spec.sensors, *spec.tendons):
        spec.delete(element)
    for joint in list(spec.joints):
        if joint.name not in moving:
            spec.delete(joint)
    try:
        return spec.compile()
    except ValueError as error:
        raise UsageError(f"cannot build the robot model {chain.model}: {error}") from None


def attach_robot(scene: mujoco.MjSpec, robot: RobotConfig) -> None:
    """Add the arms of a robot with grippers to a scene whose world is the robot frame.

    Names get the side in front: `left.joint1`, `left.gripper` (a joint and an actuator each), and
    the sites `left.tool` and `left.grasp`.
    """
    for side in robot.sides:
        arm = robot.arm(side)
        spec = load_spec(arm.model)
        if missing := {*arm.joints, "gripper"} - {actuator.name for actuator in spec.actuators}:
            raise UsageError(
                f"{arm.model} cannot be simulated: it needs a position actuator {min(missing)!r}"
            )
        point = poses.apply(arm.tool.pose, poses.IDENTITY[1:4] * arm.grasp_m)
        grasp = arm.tool.model_copy(update={"xyz": tuple(point)})
        _add_sites(spec, {"tool": arm.tool, "grasp": grasp})
        frame = scene.worldbody.add_frame(pos=arm.mount.xyz, quat=arm.mount.pose[3:])
        scene.attach(spec, frame=frame, prefix=f"{side}.")
