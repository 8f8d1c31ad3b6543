"""Random crops and colour jitter: a draw per picture, computed for the batch on its device."""

import math

import torch
from torch import Tensor

from egoverse.policy.config import AugmentConfig

DRAWS = 6
_LUMA = (0.299, 0.587, 0.114)


def augment(pictures: Tensor, config: AugmentConfig, draws: Tensor) -> Tensor:
    """uint8 (B, 3, H, W) to float32 in 0..255, channels last. `draws` (B, DRAWS) are uniform."""
    pixels = _crop(pictures.permute(0, 2, 3, 1), config.crop, draws[:, :2])
    jittered = _jitter(pixels.flatten(1, 2).float(), config, draws[:, 2:])
    return jittered.view(pixels.shape).permute(0, 3, 1, 2)


def follow_crop(contacts: Tensor, size: int, config: AugmentConfig, draws: Tensor) -> Tensor:
    """Where a batch's `contacts` are in its square front pictures, once those are augmented."""
    return contacts - _shift(size, config.crop, draws[:, :2]).flip(1)[:, None, None] / size


def _shift(size: int, reach: float, draws: Tensor) -> Tensor:
    most = round(reach * size)
    return (draws * (2 * most + 1)).long() - most


def _crop(pixels: Tensor, reach: float, draws: Tensor) -> Tensor:
    """A full-size crop of the picture with its edges extended, so that inference needs none."""
    count, height, width, _ = pixels.shape
    if not reach:
        return pixels

    def moved(size: int, draw: Tensor) -> Tensor:
        lines = torch.arange(size, device=pixels.device)
        return (lines + _shift(size, reach, draw)).clamp(0, size - 1)

    rows = moved(height, draws[:, :1]) + height * torch.arange(count, device=pixels.device)[:, None]
    lines = pixels.reshape(-1, width * 3).index_select(0, rows.flatten()).view(count, height, -1)
    columns = 3 * moved(width, draws[:, 1:])[..., None] + torch.arange(3, device=pixels.device)
    return lines.gather(2, columns.view(count, 1, -1).expand_as(lines)).view(pixels.shape)


def _jitter(pixels: Tensor, config: AugmentConfig, draws: Tensor) -> Tensor:
    """All four changes are affine in RGB, so (B, N, 3) pixels take one matrix product."""
    draws = 2 * draws.T[..., None, None] - 1
    brightness = 1 + config.brightness * draws[0]
    contrast = 1 + config.contrast * draws[1]
    saturation = 1 + config.saturation * draws[2]
    angle = 2 * torch.pi * config.hue * draws[3]
    eye = torch.eye(3, device=pixels.device)
    grey = torch.stack([eye.new_full((3,), share) for share in _LUMA])
    quarter_turn = (eye.roll(1, 1) - eye.roll(-1, 1)) / 3**0.5  # about the grey axis
    colour = (eye - grey) @ (angle.cos() * eye + angle.sin() * quarter_turn) @ (eye - grey)
    matrix = brightness * contrast * (grey + saturation * colour)
    offset = brightness * (1 - contrast) * (pixels[:, ::7].mean(1, keepdim=True) @ grey)
    run = math.gcd(pixels.shape[1], 8)  # pixels to a row: a product only three wide is slow
    blocks = torch.eye(run, device=pixels.device)[:, None, :, None] * matrix[:, None, :, None]
    rows = pixels.reshape(len(pixels), -1, 3 * run) @ blocks.view(-1, 3 * run, 3 * run)
    return rows.add_(offset.repeat(1, 1, run)).clamp_(0, 255)
