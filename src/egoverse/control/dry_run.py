"""The `simulated` driver, which tries a config, a server or a teleoperator without hardware."""

import zlib

import cv2
import numpy as np

from egoverse.control.interfaces import Robot
from egoverse.embodiments.robot import FRONT, RobotConfig
from egoverse.episode import overlay
from egoverse.geometry import poses


class DryRunRobot(Robot):
    """It is wherever it was last told to be, in real time, and has no physics and no scene.

    Each camera sees its own wash of colour, and the front one the tools' axes too.
    """

    def __init__(self, config: RobotConfig) -> None:
        super().__init__(config)
        self._joints = self.kinematics.home.copy()
        self._backgrounds = {}
        for name, camera in config.cameras.items():
            rng = np.random.default_rng(zlib.crc32(name.encode()))
            corners = rng.integers(60, 200, (2, 2, 3), np.uint8)
            self._backgrounds[name] = cv2.resize(corners, camera.size)

    def read(self) -> np.ndarray:
        return self._joints

    def command(self, joints: np.ndarray) -> None:
        self._joints = joints

    def image(self, camera: str) -> np.ndarray:
        rgb, kinematics = self._backgrounds[camera].copy(), self.kinematics
        if camera == FRONT and (K := self.config.cameras[FRONT].matrix()) is not None:
            T_camera_robot = poses.inverse(kinematics.front_camera(self._joints))
            for pose in poses.compose(T_camera_robot, kinematics.forward(self._joints).poses):
                overlay.draw_axes(rgb, K, pose)
        return rgb
