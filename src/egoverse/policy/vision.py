"""ResNet-18 without its pool and classifier, whole or cut down, and its ImageNet weights."""

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from egoverse.errors import UsageError
from egoverse.paths import is_file, user_path
from egoverse.policy.batch_norm import BatchNorm
from egoverse.policy.config import VisionConfig
from egoverse.policy.fast.tiled import Conv3x3

_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = Conv3x3(inputs, outputs, stride)
        self.bn1 = BatchNorm(outputs)
        self.conv2 = Conv3x3(outputs, outputs)
        self.bn2 = BatchNorm(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, stride, bias=False))
            self.downsample.append(BatchNorm(outputs))

    def forward(self, maps: Tensor) -> Tensor:
        change = self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu_()))
        return (change + self.downsample(maps)).relu_()


class ResNet(nn.Module):
    """Weights carry the names that torchvision and timm give them."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: VisionConfig) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, config.width, 7, 2 if config.max_pool else 4, 3, bias=False)
        self.pool = nn.MaxPool2d(3, 2, 1) if config.max_pool else nn.Identity()
        self.bn1 = BatchNorm(config.width)
        self.channels, self.stages = config.width, config.stages
        for stage in range(config.stages):
            blocks = nn.Sequential()
            for _ in range(config.blocks):
                blocks.append(Residual(self.channels, config.width << stage))
                self.channels = config.width << stage
            self.add_module(f"layer{stage + 1}", blocks)
        for name, values in (("mean", _MEAN), ("std", _STD)):
            self.register_buffer(name, 255 * torch.tensor(values), persistent=False)

    def side(self, image_size: int) -> int:
        """The side of the feature map."""
        return -(-image_size // (2 << self.stages))

    def forward(self, pictures: Tensor) -> Tensor:
        """(B, 3, H, W) in 0..255 to (B, channels, side, side)."""
        # By whole lines of pixels, since broadcasting over three channels does not vectorise.
        lines, width = pictures.permute(0, 2, 3, 1).flatten(2), pictures.shape[3]
        lines = (lines - self.mean.repeat(width)).mul_((1 / self.std).repeat(width))
        maps = self.bn1(self.conv1(lines.unflatten(2, (width, 3)).permute(0, 3, 1, 2)))
        maps = self.pool(maps).relu_()
        for stage in range(self.stages):
            maps = self.get_submodule(f"layer{stage + 1}")(maps)
        return maps

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """Copy a whole ResNet-18's weights; a narrower network takes the leading channels."""
        for name, own in self.state_dict().items():
            if own.ndim:
                given = weights.get(name)
                part = None if given is None else given[tuple(map(slice, own.shape))]
                if part is None or part.shape != own.shape:
                    raise UsageError(f"model.vision.weights is not a ResNet-18: see its {name}")
                own.copy_(part)


def pretrained_weights(name: str) -> dict[str, Tensor]:
    """The weights in a safetensors file, or in the Hugging Face model of this name."""
    from huggingface_hub import hf_hub_download

    try:
        path = user_path(name)
        local = is_file(path) or not name.startswith("timm/")
        return load_file(path if local else hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # the hub's client and the file's reader each have their own
        raise UsageError(
            f"cannot get the ResNet-18 weights {name!r} ({type(error).__name__}: {error}). "
            "Without a connection to huggingface.co, copy model.safetensors from "
            "https://huggingface.co/timm/resnet18.tv_in1k and pass "
            "--set model.vision.weights=FILE, or do without: --set model.vision.weights=null"
        ) from error
