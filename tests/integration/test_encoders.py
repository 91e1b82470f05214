"""Encoders at their real sizes, and in studies and extractions."""

import h5py
import numpy as np
import pytest
import torch
from networks import TINY_VIT, cosines, needs_x86, plain_features, save_timm_folder
from safetensors.torch import load_file
from scenes import GLASS, LOOKS, PINK, hcft, make_study, scene, write_tiff

import napari_hcft
from napari_hcft import HcftError, load_model, open_slide
from napari_hcft.models.device import choose_device
from napari_hcft.models.encoder import Encoder
from napari_hcft.models.extractor import Extractor
from napari_hcft.models.presets import PRESETS
from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.settings import EncoderSettings


@pytest.fixture(scope="module")
def encoder(weights):
    return pretrained_encoder(EncoderSettings(name="resnet18", weights=str(weights)))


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


@pytest.mark.parametrize(("name", "prefix"), [("resnet50-lunit", ""), ("resnet50-swav", "module.")])
def test_self_supervised_resnets_load_from_their_makers_layout(name, prefix, tmp_path):
    from torchvision.models import resnet50

    weights = {prefix + key: value for key, value in resnet50().state_dict().items() if "fc." not in key}
    torch.save(weights, tmp_path / "weights.torch")
    encoder = pretrained_encoder(EncoderSettings(name=name, weights=str(tmp_path / "weights.torch")))
    assert encoder.network.layer3[5].conv3.weight.equal(weights[f"{prefix}layer3.5.conv3.weight"])
    with pytest.raises(HcftError, match=r"github\.com"):
        pretrained_encoder(EncoderSettings(name=name))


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


def test_a_gated_model_says_how_to_get_access(cohort, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    result = hcft("extract", cohort / "slides" / "tumor_0.tif", "--out", tmp_path, "--encoder", "uni")
    assert "request access at https://huggingface.co/MahmoodLab/UNI" in result.stderr


def test_a_marker_in_the_far_corner_is_in_the_patch_whose_coords_say_so(encoder, weights, tmp_path):
    pixels = np.full((4500, 9100, 3), GLASS, np.uint8)
    pixels[:128, :256] = pixels[-256:, -400:] = PINK
    pixels[4352:4480, 8960:9088] = LOOKS["tumor"]
    path = write_tiff(tmp_path / "far.tif", pixels, 0.25, tile=(240, 240))
    (written,) = napari_hcft.extract(path, tmp_path, patch_size=64, encoder="resnet18", weights=weights)
    with h5py.File(written) as file:
        coords, features = file["coords"][()], file["features"][()]
    marker = plain_features(encoder, np.full((1, 64, 64, 3), LOOKS["tumor"], np.uint8))
    assert coords[cosines(features, marker).argmax()].tolist() == [8960, 4352]
    assert (open_slide(path).read_patches([8960, 4352], 128, 64) == LOOKS["tumor"]).all()


@needs_x86
def test_int8_features_are_never_mixed_with_others(cohort, weights, tmp_path):
    options = {"mpp": 1, "patch_size": 32, "encoder": "resnet18", "weights": weights}
    (written,) = napari_hcft.extract(cohort / "slides" / "tumor_0.tif", tmp_path, precision="int8", **options)
    with h5py.File(written) as file:
        assert dict(file["features"].attrs) == {"encoder": "resnet18-int8", "precision": "int8"}
    with pytest.raises(HcftError, match=r"tumor_0\.h5: holds int8 features"):
        napari_hcft.extract(cohort / "slides" / "tumor_1.tif", tmp_path, **options)


@needs_x86
def test_an_int8_study_has_features_of_its_own_and_its_model_predicts_in_int8(study, finished, cohort):
    study.configure(encoder={"precision": "int8"})
    with pytest.raises(HcftError, match="--redo-from 0"):
        study.run(2)
    study.run(1, redo_from=0)
    assert study.round(0).read_record().head.encoder_key != finished.round(0).read_record().head.encoder_key
    (prediction,) = study.model(1).predict(cohort / "slides" / "tumor_0.tif")
    assert prediction.scores.heatmap(1) == pytest.approx(
        study.scores("tumor_0", 1).scores.heatmap(1), abs=1e-5
    )


def test_features_are_stamped_with_the_precision_that_passed_its_check(
    cohort, weights, tmp_path, monkeypatch
):
    monkeypatch.setattr("napari_hcft.models.device._fastest_dtype", lambda _: torch.bfloat16)
    monkeypatch.setattr("napari_hcft.models.kernels.folding.fuse", None)
    options = {"mpp": 1, "patch_size": 32, "encoder": "resnet18", "weights": weights}
    (written,) = napari_hcft.extract(cohort / "slides" / "tumor_0.tif", tmp_path, **options)
    with h5py.File(written) as file:
        assert file["features"].attrs["precision"] == "float32"
        assert file["features"][()].any(axis=1).tolist() == [True] * 36
