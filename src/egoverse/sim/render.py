"""The one renderer, for collection, rollouts and videos. It needs no OpenGL."""

import math
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any

import cv2
import mujoco
import numpy as np

from egoverse.geometry import cameras
from egoverse.sim import raycast

PATTERNS = ("plain", "wood", "checks", "stripes", "marble", "speckles", "tiles")
Colour = tuple[float, float, float]

_TILE = 256
_SHADOW_SPAN_M, _LAMP_HEIGHT_M, _IN_SHADOW = 1.28, 3.0, 120
_SHADOW_CELLS_M = ((np.arange(128) + 0.5) / 128 - 0.5) * _SHADOW_SPAN_M
_LOOKING_DOWN = np.array([[0.0, 1, 0], [1, 0, 0], [0, 0, -1]])


@dataclass(frozen=True)
class Paint:
    """Two colours, from 0 to 1, and the pattern that blends them. It repeats every 40 cm."""

    first: Colour
    second: Colour = (0.0, 0.0, 0.0)
    pattern: str = "plain"


@dataclass(frozen=True)
class Light:
    towards: tuple[float, float, float]
    """From the table to the lamp, in the world's frame."""
    tint: Colour
    ambient: float
    background: Colour


@dataclass(frozen=True)
class Lens:
    K: np.ndarray
    size_wh: tuple[int, int]

    def resized(self, size_wh: tuple[int, int]) -> "Lens":
        return Lens(cameras.rescale(self.K, self.size_wh, size_wh), size_wh)

    @cached_property
    def rays(self) -> tuple[np.ndarray, np.ndarray]:
        """x/z at the centre of each column, and y/z at the centre of each row."""
        xs, ys = (
            ((np.arange(count) + 0.5 - self.K[axis, 2]) / self.K[axis, axis]).astype(np.float32)
            for axis, count in enumerate(self.size_wh)
        )
        return xs, ys


@dataclass(frozen=True)
class Shapes:
    """Primitives in the world's frame, one a row."""

    kinds: np.ndarray
    half_extents: np.ndarray
    positions: np.ndarray
    rotations: np.ndarray
    colours: np.ndarray
    """(N, 2, 3): the paint's two colours."""
    patterns: np.ndarray

    @classmethod
    def capsules(cls, ends: np.ndarray, radii: np.ndarray, colours: np.ndarray) -> "Shapes":
        """Plain capsules between the (N, 2, 3) `ends`."""
        span = ends[:, 1] - ends[:, 0]
        length = np.sqrt((span * span).sum(axis=1))
        return cls(
            np.full(len(ends), raycast.CAPSULE, np.int32),
            np.array([radii, radii, radii + length / 2], np.float32).T.copy(),
            ends[:, 0] + span / 2,
            raycast.frames_along(span / length[:, None]),
            np.repeat(colours[:, None], 2, axis=1).astype(np.float32),
            np.zeros(len(ends), np.uint32),
        )

    def __add__(self, other: "Shapes") -> "Shapes":
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return Shapes(*map(np.concatenate, pairs))

    def seen_from(self, position: np.ndarray, rotation: np.ndarray) -> tuple[np.ndarray, ...]:
        """What the compiled loops take: a camera's position and axes in each primitive's frame."""
        eyes = ((position - self.positions)[:, None] @ self.rotations)[:, 0].astype(np.float32)
        return self.kinds, self.half_extents, eyes, (rotation.T @ self.rotations).astype(np.float32)


class Renderer:
    """Draws a model's primitives in groups 0 to 2, as MuJoCo's own viewer would choose them.

    `paints` replaces the colour of the geoms that it names. Shadows fall on the geom named
    `table`, a level box whose top is at z = 0.
    """

    def __init__(self, model: mujoco.MjModel, light: Light, paints: dict[str, Paint]) -> None:
        kinds = model.geom_type
        drawn = (model.geom_group < 3) & (kinds >= raycast.SPHERE) & (kinds <= raycast.BOX)
        self.geoms = np.flatnonzero(drawn)
        material = model.geom_matid
        rgba = model.geom_rgba.copy()
        rgba[material >= 0] = model.mat_rgba[material[material >= 0]]
        colours = np.repeat(rgba[:, None, :3], 2, axis=1)
        patterns = np.zeros(model.ngeom, np.uint32)
        for name, paint in paints.items():
            colours[model.geom(name).id] = paint.first, paint.second
            patterns[model.geom(name).id] = PATTERNS.index(paint.pattern)
        self._forms = kinds[drawn], model.geom_aabb[drawn, 3:].astype(np.float32)
        self._paints = colours[drawn], patterns[drawn]
        self._table = int(np.searchsorted(self.geoms, model.geom("table").id))
        self.light = light

    def view(self, data: mujoco.MjData, extra: Shapes | None = None) -> "View":
        """The world as it stands in `data`, with `extra` shapes that have no body there."""
        rotations = data.geom_xmat[self.geoms].reshape(-1, 3, 3)
        shapes = Shapes(*self._forms, data.geom_xpos[self.geoms], rotations, *self._paints)
        return View(shapes + extra if extra else shapes, self.light, self._table)


@dataclass(frozen=True)
class View:
    """One instant, which any number of cameras can picture."""

    shapes: Shapes
    light: Light
    table: int

    def trace(self, T_world_camera: np.ndarray, lens: Lens) -> tuple[np.ndarray, np.ndarray]:
        """Depth along the optical axis, and which shape (-1 for none), at each pixel."""
        return raycast.cast(*self._from(T_world_camera), *lens.rays)

    def picture(self, T_world_camera: np.ndarray, lens: Lens) -> np.ndarray:
        """H x W x 3 RGB from a camera with OpenCV axes, whose pose is a 4 x 4 matrix."""
        seen = self._from(T_world_camera)
        depth, nearest = raycast.cast(*seen, *lens.rays)
        lamps, colours, light = self._lighting
        surface = raycast.surfaces(seen, lamps, lens.rays, (depth, nearest))
        paints = colours, self.shapes.patterns, _tiles()
        return raycast.paint(nearest, surface, paints, light, self._shadow)

    def _from(self, T_world_camera: np.ndarray) -> tuple[np.ndarray, ...]:
        return self.shapes.seen_from(T_world_camera[:3, 3], T_world_camera[:3, :3])

    @cached_property
    def _lighting(self) -> tuple[np.ndarray, np.ndarray, tuple[Any, np.float32]]:
        light = self.light
        towards = np.array(light.towards) / math.hypot(*light.towards)
        lamps = (towards @ self.shapes.rotations).astype(np.float32)
        colours = np.minimum(self.shapes.colours * light.tint * 255, 255).astype(np.float32)
        background = tuple(int(255 * channel) for channel in light.background)
        return lamps, colours, (background, np.float32(light.ambient))

    @cached_property
    def _shadow(self) -> tuple[np.ndarray, np.float32, int]:
        """What the lamp sees of the table, softened. Rows run along x, and columns along y."""
        offset = np.array(self.light.towards) * (_LAMP_HEIGHT_M / self.light.towards[2])
        lamp = self.shapes.positions[self.table] * (1, 1, 0) + offset
        ys, xs = ((_SHADOW_CELLS_M - offset[:2, None]) / _LAMP_HEIGHT_M).astype(np.float32)
        above = self.shapes.positions[:, 2] > 0
        casters = (part[above] for part in self.shapes.seen_from(lamp, _LOOKING_DOWN))
        lit = (raycast.cast(*casters, xs, ys)[1] < 0) * np.uint8(255) | np.uint8(_IN_SHADOW)
        lit = cv2.resize(cv2.GaussianBlur(lit, (3, 3), 0), None, fx=2, fy=2)
        return lit, np.float32(len(lit) / _SHADOW_SPAN_M), self.table


@cache
def _tiles() -> np.ndarray:
    """One seamless tile of blend weights for each of `PATTERNS`."""
    rng = np.random.default_rng(0)
    u, v = np.mgrid[:_TILE, :_TILE] / _TILE
    frequencies = np.fft.fftfreq(_TILE, 1 / _TILE)

    def noise(along_u: float, along_v: float) -> np.ndarray:
        band = np.exp(-((frequencies[:, None] / along_u) ** 2) - (frequencies / along_v) ** 2)
        field = np.fft.ifft2(np.fft.fft2(rng.normal(size=u.shape)) * band).real
        return (field - field.mean()) / field.std()

    def bands(t: np.ndarray, count: int) -> np.ndarray:
        return np.tanh(4 * np.sin(2 * np.pi * count * t))

    tiles = {
        "plain": 0 * u,
        "wood": 0.5 + 0.16 * noise(22, 1.5) + 0.1 * noise(5, 1),
        "checks": 0.5 + 0.25 * (bands(u, 4) + bands(v, 4)),
        "stripes": 0.5 + 0.5 * bands(v, 5),
        "marble": np.exp(-4 * np.abs(noise(3, 3) + 0.15 * noise(14, 14))),
        "speckles": 0.4 + 0.25 * noise(18, 18),
        "tiles": np.exp(-12 * np.minimum(*(np.abs(np.sin(2 * np.pi * t)) for t in (u, v)))),
    }
    return np.clip([tiles[name] for name in PATTERNS], 0, 1).astype(np.float32)
