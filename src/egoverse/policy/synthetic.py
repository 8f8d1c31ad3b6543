"""Made-up embodiments and batches, to time a model without data."""

import torch
from torch import Tensor

from egoverse.data import contacts as contact_points
from egoverse.embodiments import HUMAN, ActionLayout, Rotation
from egoverse.episode.keys import FRONT, IMAGES
from egoverse.policy.config import ModelConfig
from egoverse.policy.spec import Spec, unit_stats


def spec(name: str, model: ModelConfig, rotation: Rotation = "6d") -> Spec:
    """A person with one camera or a robot with three, whose values need no normalising."""
    layout = ActionLayout(rotation, "none" if name == HUMAN else "gripper")
    cameras = (FRONT,) if name == HUMAN else (FRONT, "left_wrist", "right_wrist")
    sizes = (model.image_size, 1.0, model.chunk_steps)
    return Spec(name, layout, cameras, *sizes, "camera", unit_stats(layout))


def batch(spec: Spec, count: int, contacts: bool = False) -> dict[str, Tensor]:
    """Random values, in the shapes and memory order of the loader's."""
    width, pictures = spec.layout.width, (count, spec.image_size, spec.image_size, 3)
    return {
        **{
            IMAGES + camera: torch.randint(256, pictures, dtype=torch.uint8).permute(0, 3, 1, 2)
            for camera in spec.cameras
        },
        **({"language": torch.rand(count, 2, spec.text_width)} if spec.text_width else {}),
        **({contact_points.KEY: torch.rand(count, *contact_points.SHAPE)} if contacts else {}),
        "state": torch.randn(count, width) / 2,
        "state_mask": torch.ones(count, width, dtype=torch.bool),
        "actions": torch.randn(count, spec.steps, width),
        "mask": torch.ones(count, spec.steps, width, dtype=torch.bool),
    }
