import numpy as np
import pytest
import torch
from networks import PATCHES, TINY_VIT, save_timm_folder
from PIL import Image

from napari_hcft.models.encoder import Encoder
from napari_hcft.models.presets import PRESETS
from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.settings import EncoderSettings
from napari_hcft.specs import EncoderSpec


def test_the_mean_token_leaves_out_the_registers():
    spec = EncoderSpec(
        architecture="vit_tiny_patch16_224", arguments=TINY_VIT | {"reg_tokens": 4}, appends_mean_token=True
    )
    encoder, images = Encoder(spec).eval(), torch.rand(1, 3, 32, 32)
    tokens = encoder.network.forward_features(encoder.normalised(images))
    assert torch.allclose(encoder(images), torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], dim=1))


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_patches_are_resized_as_the_encoders_makers_do(method, tmp_path):
    save_timm_folder(tmp_path / "vit", TINY_VIT, interpolation=method)
    patch = np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    images = pretrained_encoder(EncoderSettings(name=str(tmp_path / "vit"))).images(torch.tensor(patch[None]))
    expected = np.asarray(Image.fromarray(patch).resize((32, 32), Image.Resampling[method.upper()]))
    assert np.abs(255 * images[0].permute(1, 2, 0).numpy() - expected).max() < 2.5


def test_resnet50_stops_after_its_third_stage():
    with torch.device("meta"):
        assert Encoder(PRESETS["resnet50"].spec)(torch.empty(1, 3, 224, 224)).shape == (1, 1024)


@pytest.mark.parametrize("bicubic", [False, True])
@pytest.mark.parametrize("count", [1, 3])
def test_the_networks_input_is_to_the_bit_what_stored_features_were_made_from(bicubic, count):
    encoder = Encoder(EncoderSpec(architecture="imported", imported_from="none", bicubic=bicubic))
    patches, mode = torch.from_numpy(PATCHES[:count]), "bicubic" if bicubic else "bilinear"
    resized = torch.nn.functional.interpolate(
        patches.permute(0, 3, 1, 2), (224, 224), mode=mode, antialias=True
    )
    assert encoder.normalised(encoder.images(patches)).equal(
        (resized / 255 - encoder.mean) / encoder.deviation
    )
