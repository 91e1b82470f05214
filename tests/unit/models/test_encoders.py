import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from scenes import hcft, make_study, scene

from napari_hcft import HcftError, load_model
from napari_hcft.models.device import choose_device
from napari_hcft.models.encoder import Encoder
from napari_hcft.models.extractor import Extractor
from napari_hcft.models.presets import PRESETS
from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.settings import EncoderSettings
from napari_hcft.specs import EncoderSpec

TINY_VIT = {"img_size": 32, "patch_size": 8, "depth": 4, "embed_dim": 48, "num_heads": 2}


def save_timm_folder(folder, arguments, **notes):
    folder.mkdir()
    inputs = {"input_size": [3, 32, 32], "fixed_input_size": True, "mean": [0.7] * 3, "std": [0.2] * 3}
    config = {
        "architecture": "vit_tiny_patch16_224",
        "model_args": arguments,
        "pretrained_cfg": inputs | notes,
    }
    (folder / "config.json").write_text(json.dumps(config))
    network = timm.create_model("vit_tiny_patch16_224", **TINY_VIT)
    save_file(network.state_dict(), folder / "model.safetensors")
    return network.eval()


@pytest.mark.parametrize(
    ("name", "millions", "width"),
    [
        ("uni", 303, 1024),
        ("uni2-h", 681, 1536),
        ("virchow2", 631, 2560),
        ("h-optimus-0", 1135, 1536),
        ("prov-gigapath", 1135, 1536),
    ],
)
def test_foundation_models_have_their_published_size_and_width(name, millions, width):
    with torch.device("meta"):
        encoder = Encoder(PRESETS[name].spec)
        images = encoder.images(torch.empty(2, 256, 256, 3, dtype=torch.uint8))
        assert images.shape == (2, 3, 224, 224)
        assert encoder(images).shape == (2, width) == (2, encoder.width)
    assert round(sum(parameter.numel() for parameter in encoder.parameters()) / 1e6) == millions


def test_the_mean_token_leaves_out_the_registers():
    spec = EncoderSpec(
        architecture="vit_tiny_patch16_224", arguments=TINY_VIT | {"reg_tokens": 4}, appends_mean_token=True
    )
    encoder, images = Encoder(spec).eval(), torch.rand(1, 3, 32, 32)
    tokens = encoder.network.forward_features(encoder.normalised(images))
    assert torch.allclose(encoder(images), torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], dim=1))


def test_a_transformer_from_a_folder_is_tuned_in_its_last_blocks_and_travels_in_the_model(cohort, tmp_path):
    network = save_timm_folder(tmp_path / "vit", TINY_VIT)
    patches = scene()[None, -32:, -32:].copy()
    ours = Extractor(
        pretrained_encoder(EncoderSettings(name=str(tmp_path / "vit"))), choose_device("cpu", "float32")
    )(patches)
    images = (torch.from_numpy(patches).permute(0, 3, 1, 2) / 255 - 0.7) / 0.2
    assert np.allclose(ours, network.forward_features(images)[:, 0].detach(), atol=1e-4)

    study = make_study(tmp_path / "study", cohort, None, {"encoder": {"name": str(tmp_path / "vit")}})
    study.run(1)
    before, after = (load_file(study.round(number).model) for number in (0, 1))
    changed = {
        ".".join(name.split(".")[2:4])
        for name in before
        if "encoder" in name and not before[name].equal(after[name])
    }
    assert changed == {"blocks.2", "blocks.3", "norm.weight", "norm.bias"}
    (tmp_path / "vit").rename(tmp_path / "gone")
    assert load_model(study.round(1).model).predict(cohort / "slides" / "tumor_7.tif")[0].scores.heatmap(
        1
    ).shape == (36,)


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_patches_are_resized_as_the_encoders_makers_do(method, tmp_path):
    save_timm_folder(tmp_path / "vit", TINY_VIT, interpolation=method)
    patch = np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype=np.uint8)
    images = pretrained_encoder(EncoderSettings(name=str(tmp_path / "vit"))).images(torch.tensor(patch[None]))
    expected = np.asarray(Image.fromarray(patch).resize((32, 32), Image.Resampling[method.upper()]))
    assert np.abs(255 * images[0].permute(1, 2, 0).numpy() - expected).max() < 2.5


def test_a_hub_model_may_have_only_a_pytorch_file(tmp_path, monkeypatch):
    cached = tmp_path / "models--lab--vit"
    (cached / "snapshots").mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit := "a" * 40)
    network = save_timm_folder(cached / "snapshots" / commit, TINY_VIT)
    (cached / "snapshots" / commit / "model.safetensors").unlink()
    torch.save(network.state_dict(), cached / "snapshots" / commit / "pytorch_model.bin")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert pretrained_encoder(EncoderSettings(name="lab/vit")).network.cls_token.equal(network.cls_token)


def test_a_description_cannot_make_timm_load_other_files(tmp_path):
    save_timm_folder(tmp_path / "vit", TINY_VIT | {"checkpoint_path": "trap.pt"})
    with pytest.raises(HcftError, match="checkpoint_path"):
        pretrained_encoder(EncoderSettings(name=str(tmp_path / "vit")))


@pytest.mark.parametrize(("name", "prefix"), [("resnet50-lunit", ""), ("resnet50-swav", "module.")])
def test_self_supervised_resnets_load_from_their_makers_layout(name, prefix, tmp_path):
    from torchvision.models import resnet50

    weights = {prefix + key: value for key, value in resnet50().state_dict().items() if "fc." not in key}
    torch.save(weights, tmp_path / "weights.torch")
    encoder = pretrained_encoder(EncoderSettings(name=name, weights=str(tmp_path / "weights.torch")))
    assert encoder.network.layer3[5].conv3.weight.equal(weights[f"{prefix}layer3.5.conv3.weight"])
    with pytest.raises(HcftError, match=r"github\.com"):
        pretrained_encoder(EncoderSettings(name=name))


def test_a_random_encoder_is_the_same_each_time():
    assert len({pretrained_encoder(EncoderSettings(name="resnet18-random")).key() for _ in range(2)}) == 1


def test_a_gated_model_says_how_to_get_access(cohort, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    result = hcft("extract", cohort / "slides" / "tumor_0.tif", "--out", tmp_path, "--encoder", "uni")
    assert "request access at https://huggingface.co/MahmoodLab/UNI" in result.stderr


def test_a_mistyped_encoder_is_named():
    with pytest.raises(HcftError, match="Did you mean 'virchow2'"):
        pretrained_encoder(EncoderSettings(name="virchov2"))
