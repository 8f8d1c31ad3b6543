"""Puts people's table tops under a robot, so that its own table stops telling the two apart."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

from egoverse.episode.keys import FRONT, IMAGES
from egoverse.policy.model import Batch

_WRIST_ZOOM = 5.0
_TABLE_SHARE = 0.6
"""The part of a robot's pixels that its table's colours are fitted to."""
_SURE, _NEVER = 5.0, 7.0
"""Deviations from those colours, within which a pixel is table and past which it is not."""
_NOISE, _SHADOW = 3.0, 0.07
"""Added to their deviation: in levels of each channel, and as a share of their brightness."""


def resurface(batches: Mapping[str, Batch], people: str, share: float) -> dict[str, Batch]:
    """The batches, with a surface from those of `people` in `share` of each other's samples."""
    changed = dict(batches)
    for name, batch in batches.items():
        count = math.ceil(share * len(batch["state"]))
        if name == people or not count:
            continue
        patches = _plainest_patches(batches[people][IMAGES + FRONT], count)
        changed[name] = own = dict(batch)
        for key in [key for key in batch if key.startswith(IMAGES)]:
            zoom = 1.0 if key == IMAGES + FRONT else _WRIST_ZOOM
            own[key] = batch[key].clone()
            own[key][:count] = _lay(batch[key][:count], patches, zoom)
    return changed


def _plainest_patches(pictures: Tensor, count: int) -> Tensor:
    """From each of `count` pictures, a square of a quarter of its side with no hand or object."""
    device, cell = pictures.device, pictures.shape[-1] // 16
    chosen = pictures[torch.randint(len(pictures), (count,), device=device)].float()
    small = F.avg_pool2d(chosen, max(cell // 2, 1))
    usual = small.flatten(2)[..., ::5].median(-1).values[..., None, None]
    odd = F.adaptive_avg_pool2d((small - usual).square().sum(1, keepdim=True), 16)
    scores = F.avg_pool2d(odd, 4, 1).flatten(1)
    best = (scores * (1 + torch.rand_like(scores) / 2)).argmin(1, keepdim=True)
    span = torch.arange(4 * cell, device=device)
    rows, columns = cell * (best // 13) + span, cell * (best % 13) + span
    each = torch.arange(count, device=device)[:, None, None]
    return chosen[each, :, rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)


def _lay(pictures: Tensor, patches: Tensor, zoom: float) -> Tensor:
    """Mirror each patch over the table of its picture, turned and enlarged.

    Each takes the next picture's shadows, since another table has another lamp.
    """
    count, _, height, width = pictures.shape
    pixels = pictures.permute(0, 2, 3, 1).reshape(count, -1, 3).float()
    centre, whiten = _table_colours(pixels[:, :: height * width // 67].flatten(0, 1))
    distance = ((pixels - centre) @ whiten).square_() @ torch.ones_like(centre)
    table = ((_NEVER**2 - distance) / (_NEVER**2 - _SURE**2)).clamp_(0, 1)
    shade = pixels @ (torch.ones_like(centre) / centre.sum().clamp(min=1))
    shade = (1 + (shade - 1) * table).roll(-1, 0)
    turn, size, x, y = torch.rand(4, count, device=pictures.device)
    cos, sin = (f(2 * torch.pi * turn) * 4 / zoom**size for f in (torch.cos, torch.sin))
    warps = torch.stack([cos, -sin, 4 * x, sin, cos, 4 * y], 1).view(count, 2, 3)
    grid = F.affine_grid(warps, list(pictures.shape), align_corners=False)
    surface = F.grid_sample(patches, grid, padding_mode="reflection", align_corners=False)
    mixed = torch.lerp(pixels, surface.flatten(2).mT * shade[..., None], table[..., None])
    return mixed.clamp_(0, 255).round_().view(count, height, width, 3).permute(0, 3, 1, 2).byte()


def _table_colours(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The centre of the densest colours among (N, 3), and the matrix that whitens them."""
    eye = torch.eye(3, device=pixels.device)
    centre, whiten = pixels.median(0).values, eye
    for _ in range(3):
        distance = ((pixels - centre) @ whiten).square().sum(-1)
        near = pixels[distance.topk(math.ceil(_TABLE_SHARE * len(pixels)), largest=False).indices]
        centre = near.mean(0)
        spread = (near - centre).T @ (near - centre) / len(near)
        spread += _NOISE**2 * eye + _SHADOW**2 * centre.outer(centre)
        whiten = torch.linalg.inv_ex(torch.linalg.cholesky_ex(spread).L).inverse.T
    return centre, whiten
