"""The MuJoCo tasks, their demonstrators, and rollouts of policies."""

from egoverse.extras import needs_extra

with needs_extra("sim"):
    from egoverse.sim.collection import Collected, collect
    from egoverse.sim.rollouts import robot_for, rollout
    from egoverse.sim.scores import SCORES, read_scores
    from egoverse.sim.trials import VERSION, Trial

__all__ = [
    "SCORES",
    "VERSION",
    "Collected",
    "Trial",
    "collect",
    "read_scores",
    "robot_for",
    "rollout",
]
