import pytest
import torch
import transformers


@pytest.fixture(scope="session")
def dino(tmp_path_factory):
    """The folder of a small, untrained DINOv2, which tells plain colours apart."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Dinov2Config(**sizes, patch_size=56, image_size=112)
    folder = tmp_path_factory.mktemp("dino")
    transformers.Dinov2Model(config).save_pretrained(folder)
    return folder
