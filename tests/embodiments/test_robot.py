import json

import pytest

from egoverse.embodiments.robot import BUILT_IN, load_robot, robot_file

URDF = """<robot name="slider">
  <link name="base"/><link name="carriage"/>
  <link name="hand"><visual><geometry><mesh filename="package://gone.dae"/></geometry></visual></link>
  <joint name="rail" type="prismatic"><parent link="base"/><child link="carriage"/>
    <axis xyz="1 0 0"/><limit lower="0" upper="0.5" effort="1" velocity="1"/></joint>
  <joint name="spin" type="continuous"><parent link="carriage"/><child link="hand"/>
    <origin xyz="0 0 0.1"/><axis xyz="0 0 1"/></joint>
</robot>"""
CONFIG = """family: slider
arms:
  right: {model: slider.urdf, joints: [rail, spin], home: [0.2, 1.5707963], gripper: {width_m: 0.1},
          tool: {link: hand, xyz: [0.3, 0, 0]}}
cameras: {front_1: {size: [640, 480]}}
limits: {workspace: [[0, 0, 0], [1, 1, 1]]}
"""


def test_a_users_own_urdf_needs_no_meshes(cli, tmp_path):
    (tmp_path / "slider.urdf").write_text(URDF)
    (tmp_path / "robot.yaml").write_text(CONFIG)
    shown = json.loads(cli("robot", "show", tmp_path / "robot.yaml", "--json").stdout)
    assert shown["embodiment"] == "slider_right_arm"
    assert shown["home"]["right"][:3] == [0.2, 0.3, 0.1]
    assert shown["joints"]["right.rail"] == [0, 0.2, 0.5]
    assert shown["joints"]["right.spin"][::2] == [None, None]


def test_a_urdfs_limits_are_never_dropped(cli, tmp_path):
    (config := tmp_path / "robot.yaml").write_text(CONFIG)
    (urdf := tmp_path / "slider.urdf").write_text(URDF.replace('lower="0" ', ""))
    shown = json.loads(cli("robot", "show", config, "--json").stdout)
    assert shown["joints"]["right.rail"] == [0, 0.2, 0.5]
    urdf.write_text(URDF.replace('lower="0"', 'lower="0.7"'))
    assert "'rail' is above its upper" in cli("robot", "show", config, status=1).stderr


def test_an_unexpanded_xacro_is_named(cli, tmp_path):
    (tmp_path / "robot.yaml").write_text(CONFIG)
    macro = '<robot xmlns:xacro="http://wiki.ros.org/xacro"><xacro:arm/></robot>'
    (tmp_path / "slider.urdf").write_text(macro)
    assert "expand them" in cli("robot", "show", tmp_path / "robot.yaml", status=1).stderr


def test_a_models_own_site_named_tool_is_not_the_configs(cli, tmp_path):
    model = (BUILT_IN / "arx5.xml").read_text()
    (tmp_path / "own.xml").write_text(
        model.replace("<worldbody>", '<worldbody><site name="tool"/>')
    )
    (path := tmp_path / "robot.yaml").write_text(
        robot_file("a").read_text().replace("model: arx5", "model: own.xml")
    )
    assert cli("robot", "show", path).stdout == cli("robot", "show", "a").stdout


@pytest.mark.parametrize("preset", "abc")
def test_init_copies_a_robot_and_never_overwrites(cli, tmp_path, preset):
    cli("robot", "init", preset, "--out", path := tmp_path / "mine.yaml")
    assert load_robot(path) == load_robot(preset)
    assert "right tool at home" in cli("robot", "show", path).stdout
    assert "exists" in cli("robot", "init", preset, "--out", path, status=1).stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("joint6]", "joint7]", "unknown joint 'joint7'"),
        ("link: link6", "link: link9", "unknown link 'link9'"),
        ("link: link6", "link: link4", "'joint5' does not move"),
        ("model: arx5", "model: gone.urdf", "gone.urdf"),
        ("model: arx5", "model: robot.yaml", "cannot load the robot model"),
        ("model: arx5", "model: ur5", "unknown built-in model"),
        ("home: [0, 1.2,", "home: [0, 70,", "home, 70, is outside"),
        ("home: [0, 1.2,", "home: [1.2,", "one value for each"),
        ("family: eva", "family: aria", "cannot name a robot"),
        ("  front_1:", "  top:", "needs front_1"),
        ("  left_wrist:", "  wrist/left:", "wrist/left"),
        ("grasp_m", "grasp", "nearest: 'grasp_m'"),
        ("[0.7, 0.6, 0.6]", "[0.7, -0.7, 0.6]", "first corner"),
        ("[0, 0.28, 0]", "[0, 280, 0]", "mount.xyz.1"),
        ("width_m: 0.088", "width_m: 88", "width_m"),
        ("[640, 480]", "[1000000, 1000000]", "size.0"),
        ("model: arx5", "model: ~nobody at all/a.urdf", "cannot load the robot model"),
    ],
)
def test_a_faulty_config_names_its_fault(cli, tmp_path, old, new, message):
    (path := tmp_path / "robot.yaml").write_text(robot_file("a").read_text().replace(old, new))
    assert message in cli("robot", "show", path, status=1).stderr


@pytest.mark.parametrize(
    "text",
    [
        "",
        URDF[:200],
        "<html/>",
        '<?xml version="1.0" encoding="none"?><robot/>',
        "<robot><joint>" + "<a>" * 5000 + "</a>" * 5000 + "</joint></robot>",
        "<robot>" + "<link/>" * 5000 + "</robot>",
        '<mujoco><worldbody><replicate count="1000000000"/></worldbody></mujoco>',
    ],
    ids=["empty", "cut", "a page", "encoding", "nested", "many links", "many copies"],
)
def test_a_damaged_model_is_named(cli, tmp_path, text):
    (tmp_path / "modèle 模型.urdf").write_text(text)
    config = CONFIG.replace("slider.urdf", "modèle 模型.urdf")
    (tmp_path / "robot.yaml").write_text(config, encoding="utf-8")
    assert "modèle 模型.urdf" in cli("robot", "show", tmp_path / "robot.yaml", status=1).stderr


def test_one_arm_drops_the_other_wrist_camera():
    robot = load_robot("a").only("right")
    assert robot.embodiment == "eva_right_arm"
    assert list(robot.cameras) == ["front_1", "right_wrist"]
