"""Simulated people, as their glasses would record them.

Their hands follow the task's script without dynamics, and collide with nothing. When the fingers
close on a prop, a soft weld joins it to the hand until they open. Props still fall, slide and
collide, so an object does tumble out of a tipped bowl.
"""

from pathlib import Path

import mujoco
import numpy as np

from egoverse.embodiments import HUMAN, hand
from egoverse.episode import EpisodeWriter, keys
from egoverse.geometry import poses
from egoverse.sim.hands import Hand
from egoverse.sim.motion import Mover, attitude, length
from egoverse.sim.stage import RATE_HZ, SUBSTEPS, bowl_radius
from egoverse.sim.tasks.base import DEMONSTRATION_LIMIT_S, Reach
from egoverse.sim.trials import Trial
from egoverse.sim.world import FRONT_LENS, Style, World

TRACKERS = ("good", "poor")

_OPENINGS_PER_S = 5.0
_SPAN_M = 0.1
"""Between the thumb and the index finger of an open hand."""
_DROPOUT_S = (0.1, 0.6)
_WORKSPACE_MIDDLE = np.array([0.38, 0.0, 0.05])


class _Sway:
    """Smooth random motion of about unit size."""

    def __init__(self, rng: np.random.Generator, count: int, highest_hz: float) -> None:
        self._rates = 2 * np.pi * highest_hz * rng.uniform(0.15, 1, (3, count))
        self._phases = rng.uniform(0, 2 * np.pi, (3, count))

    def __call__(self, time_s: float) -> np.ndarray:
        return np.sin(self._rates * time_s + self._phases).sum(axis=0) * 0.8


class SimulatedPerson(World):
    """A person at the start of a trial. People reach the whole workspace."""

    def __init__(self, trial: Trial) -> None:
        person = self.person = trial.person
        self.style = Style(35, person.pace, person.lift, person.spot)
        sides, spec, rng = trial.task.SIDES, mujoco.MjSpec(), trial.rng("sway")
        for side in sides:
            spec.worldbody.add_body(name=side, mocap=True)
            for role in trial.props:
                ends = {"objtype": mujoco.mjtObj.mjOBJ_BODY, "name1": side, "name2": role}
                kind = mujoco.mjtEq.mjEQ_WELD
                spec.add_equality(name=f"{side}.{role}", type=kind, active=False, **ends)
        super().__init__(spec, trial.scene, trial.props, trial.layout(Reach()))
        self.task = trial.task(self)
        self._hands = {side: Hand(person, side) for side in sides}
        self._openings = dict.fromkeys(sides, 1.0)
        self._holding: dict[str, str] = {}
        self._movers = {}
        for i, side in enumerate(sides):
            start = rng.normal((0.22, 0.2 if side == "left" else -0.2, 0.14), 0.025)
            self._movers[side] = Mover(np.r_[start, attitude(45, 0, 0, 0)], person.pace)
            self.data.mocap_pos[i], self.data.mocap_quat[i] = start, self._movers[side].pose[3:]
        mujoco.mj_kinematics(self.model, self.data)
        self._hand_sway, self._head_sway = _Sway(rng, 3 * len(sides), 1.0), _Sway(rng, 6, 0.7)
        self._seat = rng.normal((-0.03, 0.0, person.eye_height), 0.02)
        self._attention = _WORKSPACE_MIDDLE.copy()

    def hand(self, side: str) -> np.ndarray:
        return self._movers[side].pose[:3]

    def opening(self, side: str) -> float:
        return self._openings[side]

    def holds(self, side: str, role: str) -> bool:
        return self._holding.get(side) == role

    def step(self) -> None:
        """Follow the script for one tick."""
        data, goals = self.data, self.task.goals()
        sway = self.person.sway * self._hand_sway(data.time).reshape(-1, 3)
        ends = []
        for (side, mover), unsteady in zip(self._movers.items(), sway, strict=True):
            goal = goals[side]
            self._grip(side, goal.opening)
            # People are loose on the way, and exact where it matters.
            away = min(length(goal.position - mover.pose[:3]) / 0.05, 2)
            mover.pose[:3] += unsteady * (away * 3 / RATE_HZ)
            ends.append(mover.step(goal))
        change = (np.array(ends) - np.hstack([data.mocap_pos, data.mocap_quat])) / (SUBSTEPS // 2)
        for _ in range(SUBSTEPS // 2):
            data.mocap_pos += change[:, :3]
            data.mocap_quat += change[:, 3:]
            mujoco.mj_step(self.model, data, 2)
        mujoco.mj_kinematics(self.model, data)
        target = np.mean([goal.position for goal in goals.values()], axis=0)
        self._attention += (target - self._attention) * (2.5 / RATE_HZ)
        self.note_contacts()
        self.task.judge()

    def keypoints(self) -> dict[str, np.ndarray]:
        """The true (21, 3) points of each hand."""
        points = {}
        for side, model in self._hands.items():
            body = self.data.body(side)
            points[side] = (
                body.xpos + model.keypoints(self._openings[side]) @ body.xmat.reshape(3, 3).T
            )
        return points

    def head(self) -> np.ndarray:
        """`T_world_camera`, 4 x 4. The head leans and turns towards what the hands are after."""
        sway = self.person.sway * self._head_sway(self.data.time)
        interest = self.person.gaze * (self._attention - _WORKSPACE_MIDDLE)
        eye = self._seat + 0.3 * interest * (1, 1, 0) + sway[:3]
        # Glasses point above what the eyes look at.
        z = poses.unit(_WORKSPACE_MIDDLE + interest + (0.06, 0, 0) + sway[3:] - eye)
        x, y, T = np.array([z[1], -z[0], 1.4 * sway[5]]), np.empty(3), np.eye(4)
        x -= z * (x @ z)
        x /= length(x)
        mujoco.mju_cross(y, z, x)
        T[:3, 0], T[:3, 1], T[:3, 2], T[:3, 3] = x, y, z, eye
        return T

    def picture(self, T_world_camera: np.ndarray, keypoints: dict[str, np.ndarray]) -> np.ndarray:
        first, *others = (self._hands[side].shapes(points) for side, points in keypoints.items())
        return self.renderer.view(self.data, sum(others, first)).picture(T_world_camera, FRONT_LENS)

    def _grip(self, side: str, wanted: float) -> None:
        """Move the fingers; weld what they close on, and free what they let go of."""
        change = _OPENINGS_PER_S / RATE_HZ
        if wanted > 0.5:
            self._openings[side] = min(self._openings[side] + change, 1.0)
            if role := self._holding.pop(side, None):
                self.data.eq_active[self.model.equality(f"{side}.{role}").id] = False
        elif side not in self._holding:
            role, width = self._between_fingers(side)
            self._openings[side] = max(self._openings[side] - change, width / _SPAN_M)
            if role and self._openings[side] <= width / _SPAN_M:
                self._weld(side, role)

    def _between_fingers(self, side: str) -> tuple[str | None, float]:
        """The prop at the grasp point, if any, and its width there."""
        for role, prop in self.props.items():
            point = (self.hand(side) - self.position(role)) @ self.rotation(role)
            wall = bowl_radius(prop, point[2]) if prop.form == "bowl" else 0.0
            if abs(length(point[:2]) - wall) < 0.02 and -0.005 < point[2] < prop.height + 0.005:
                return role, 0.006 if wall else 2 * prop.radius
        return None, 0.0

    def _weld(self, side: str, role: str) -> None:
        weld, ours, theirs = (
            self.model.equality(f"{side}.{role}"),
            *map(self.data.body, (side, role)),
        )
        T_hand_prop = poses.compose(
            poses.inverse(np.r_[ours.xpos, ours.xquat]), np.r_[theirs.xpos, theirs.xquat]
        )
        weld.data[:11], weld.solref[0] = np.r_[0, 0, 0, T_hand_prop, 1], 0.01
        self.data.eq_active[weld.id] = True
        self._holding[side] = role


def record_person(trial: Trial, path: Path, every: int = 1, tracker: str = "good") -> float:
    """Write one demonstration, and give its seconds. A failed one writes nothing, and gives 0."""
    world = SimulatedPerson(trial)
    task, sides, frames, tick = world.task, trial.task.SIDES, [], 0
    while not (task.over or task.demonstrated) and tick < DEMONSTRATION_LIMIT_S * RATE_HZ:
        if tick % every == 0:
            head, points = world.head(), world.keypoints()
            frames.append((world.picture(head, points), head, [points[side] for side in sides]))
        world.step()
        tick += 1
    if not task.demonstrated:
        return 0.0
    pictures, heads, keypoints = zip(*frames, strict=True)
    embodiment = HUMAN + ("_bimanual" if len(sides) == 2 else f"_{sides[0]}_arm")
    metadata, fps = trial.metadata(world.person.name, "sim_glasses"), RATE_HZ / every
    lenses, rng = {keys.FRONT: FRONT_LENS.K}, trial.rng("tracking")
    with EpisodeWriter(path, embodiment, fps, metadata, lenses, durable=False) as writer:
        for picture in pictures:
            writer.add_image(keys.FRONT, picture)
        writer.add_rows(keys.HEAD, poses.from_matrix(np.array(heads)))
        for side, true in zip(sides, np.swapaxes(keypoints, 0, 1), strict=True):
            seen = _tracked(true, world, fps, rng)
            if tracker == "poor":
                seen = _spoiled(seen, np.array(heads)[:, :3, 3], fps, trial, side)
            writer.add_rows(f"{side}.obs_keypoints", seen.reshape(len(seen), -1))
            writer.add_rows(f"{side}.obs_ee_pose", hand.palm_pose(seen, side))
            writer.add_rows(f"{side}.obs_wrist_pose", hand.wrist_pose(seen, side))
    return len(frames) / fps


def _tracked(
    true: np.ndarray, world: SimulatedPerson, fps: float, rng: np.random.Generator
) -> np.ndarray:
    """(frames, 21, 3) points as a hand tracker gives them: drifting, jittery, and NaN when lost."""
    noise, drift = world.person.tracking_noise, _Sway(rng, 3, 1.5)
    seen = true + noise * np.array([drift(frame / fps) for frame in range(len(true))])[:, None]
    seen += rng.normal(0, noise / 2, true.shape)
    return _with_losses(seen, world.person.dropouts_per_s, fps, rng)


def _spoiled(seen: np.ndarray, eyes: np.ndarray, fps: float, trial: Trial, side: str) -> np.ndarray:
    """The same points from a poor tracker. Each episode has its own amount of each fault."""
    drift_m, depth_share, jitter_m, losses_per_s = trial.rng("faults").uniform(
        (0.01, 0.03, 0.003, 0.1), (0.04, 0.15, 0.012, 0.8)
    )
    rng = trial.rng(f"poor {side}")
    sway = _Sway(rng, 4, 0.6)
    errors = np.array([sway(frame / fps) for frame in range(len(seen))])[:, None]
    # One camera cannot tell a small, near hand from a large, far one.
    scale = 1 + depth_share * (rng.uniform(-1, 1) + errors[..., 3:] / 2)
    seen = eyes[:, None] + scale * (seen - eyes[:, None]) + drift_m * errors[..., :3]
    seen += rng.normal(0, jitter_m, (len(seen), 1, 3)) + rng.normal(0, jitter_m / 2, seen.shape)
    return _with_losses(seen, losses_per_s, fps, rng)


def _with_losses(
    seen: np.ndarray, per_s: float, fps: float, rng: np.random.Generator
) -> np.ndarray:
    for start in np.flatnonzero(rng.random(len(seen)) < per_s / fps):
        seen[start : start + max(round(rng.uniform(*_DROPOUT_S) * fps), 1)] = np.nan
    return seen
