"""Refusing a model or a batch that no memory here could hold, before any of it is made."""

import os

import torch

from egoverse.errors import UsageError
from egoverse.policy.config import ModelConfig


def least_weight_bytes(model: ModelConfig) -> int:
    """Those of the transformers' blocks and one stem: fewer than the whole model has."""
    trunk, decoder = model.trunk, model.decoder
    blocks = sum(
        part.blocks * part.width * (4 * part.width + 2 * part.mlp_width)
        for part in (trunk, decoder)
    )
    hidden = decoder.blocks * (decoder.mlp_layers - 1) * decoder.mlp_width**2
    return 4 * (blocks + hidden + 4 * trunk.width * model.stem.heads * model.stem.head_width)


def check_memory(model: ModelConfig, pictures: int, device: torch.device) -> None:
    """`pictures` is how many one process takes in a step."""
    if device.type == "cuda":
        available = torch.cuda.get_device_properties(device).total_memory
    else:
        available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    needs = {
        "the model, with its gradients and Adam's moments,": 4 * least_weight_bytes(model),
        f"a step's {pictures:,} pictures of {model.image_size} px": 15  # as bytes and as floats
        * pictures
        * model.image_size**2,
    }
    for what, needed in needs.items():
        if needed > available:
            raise UsageError(
                f"{what} would take over {needed / 1e9:,.0f} GB, and the {device.type} has "
                f"{available / 1e9:,.0f} GB; lower batch_size, or the sizes under `model`"
            )
