"""The MuJoCo tasks, their demonstrators, and rollouts of policies."""

from egoverse.extras import needs_extra

with needs_extra("sim"):
    from egoverse.sim.collection import Collected, collect
    from egoverse.sim.rollouts import robot_for, rollout
    from egoverse.sim.trials import VERSION, Trial

__all__ = ["VERSION", "Collected", "Trial", "collect", "robot_for", "rollout"]
