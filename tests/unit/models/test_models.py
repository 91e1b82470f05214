import os
import pickle
import platform

import h5py
import numpy as np
import pytest
import timm
import torch
from scenes import GLASS, LOOKS, PINK, scene, write_tiff

import napari_hcft
from napari_hcft import HcftError, open_slide
from napari_hcft.models.device import Device, choose_device
from napari_hcft.models.extractor import Extractor
from napari_hcft.models.kernels.cudnn import CudnnResNet, suits_cudnn
from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.settings import EncoderSettings

PATCHES = np.stack([scene(400, 400, seed)[-256:, -256:] for seed in range(3)])


def cosines(first, second):
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


@pytest.fixture(scope="module")
def encoder(weights):
    return pretrained_encoder(EncoderSettings(name="resnet18", weights=str(weights)))


def plain_features(encoder, patches):
    """What a textbook loop would give: PIL's resize, ImageNet's colours, float32."""
    from PIL import Image

    side = min(224, patches.shape[1])
    pixels = np.stack(
        [Image.fromarray(patch).resize((side, side), Image.Resampling.BILINEAR) for patch in patches]
    )
    images = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        return encoder.network(torch.from_numpy(images).float().permute(0, 3, 1, 2)).numpy()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("side", [256, 96])
def test_the_fast_path_agrees_with_a_plain_one(encoder, dtype, side):
    patches = PATCHES[:, :side, :side].copy()
    fast = Extractor(encoder, Device(torch.device("cpu"), dtype))(patches)
    assert cosines(fast, plain_features(encoder, patches)).min() > 0.999


def test_resnet50_stops_after_its_third_stage():
    assert Extractor(pretrained_encoder(EncoderSettings(name="resnet50-random")), choose_device())(
        PATCHES[:1]
    ).shape == (1, 1024)


@pytest.mark.parametrize("name", ["resnet18-random", "resnet50-random"])
def test_the_chain_of_fused_convolutions_is_the_same_network(name, monkeypatch):
    """cuDNN's two kernels are spelt out here, so that the wiring is tested without a GPU."""

    def with_shortcut(inputs, weight, shortcut, scale, *rest):
        return (torch.conv2d(inputs, weight, *rest) + scale * shortcut).relu()

    monkeypatch.setattr(torch, "cudnn_convolution_relu", lambda *given: torch.conv2d(*given).relu())
    monkeypatch.setattr(torch, "cudnn_convolution_add_relu", with_shortcut)
    network, images = pretrained_encoder(EncoderSettings(name=name)).network, torch.randn(2, 3, 48, 48)
    for norm in (module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)):
        norm.bias.data = torch.linspace(-1, 1, len(norm.bias))
    with torch.inference_mode():
        torch.testing.assert_close(
            CudnnResNet(network, torch.float32)(images), network(images), rtol=1e-3, atol=1e-2
        )


def test_only_a_network_that_cannot_overflow_is_fused():
    encoder = pretrained_encoder(EncoderSettings(name="resnet18-random"))
    assert suits_cudnn(encoder)
    encoder.network.layer2[0].bn1.bias.data[0] = 1e4
    assert not suits_cudnn(encoder)


def test_float16_overflow_falls_back_to_float32(weights):
    encoder = pretrained_encoder(EncoderSettings(name="resnet18", weights=str(weights)))
    encoder.network.bn1.weight.data *= 1e6
    patches = PATCHES[:, :32, :32].copy()
    features = Extractor(encoder, Device(torch.device("cpu"), torch.float16))(patches)
    assert cosines(features, plain_features(encoder, patches)).min() > 0.999


def test_running_out_of_memory_shrinks_the_batch(encoder, monkeypatch):
    extractor, encode = Extractor(encoder, choose_device("cpu", "float32")), Extractor._encode
    expected = extractor(PATCHES)

    def cramped(self, patches):
        if len(patches) > 1:
            raise torch.OutOfMemoryError
        return encode(self, patches)

    monkeypatch.setattr(Extractor, "_encode", cramped)
    assert extractor(PATCHES) == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_wrong_or_hostile_weights_are_refused(weights, tmp_path):
    with pytest.raises(HcftError, match="not resnet50 weights"):
        pretrained_encoder(EncoderSettings(weights=str(weights)))

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "w.pt").write_bytes(pickle.dumps(Trap(), protocol=2))
    with pytest.raises(HcftError, match=r"w\.pt"):
        pretrained_encoder(EncoderSettings(weights=str(tmp_path / "w.pt")))
    assert not (tmp_path / "sprung").exists()


def test_an_unknown_device_is_named():
    with pytest.raises(HcftError, match="no device 'cuda:99'"):
        choose_device("cuda:99")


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


needs_x86 = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="int8 needs x86")


@needs_x86
@pytest.mark.parametrize("side", [256, 96])
def test_int8_is_close_to_float32_and_the_same_in_any_batch(encoder, weights, side):
    quantised = pretrained_encoder(EncoderSettings(name="resnet18", weights=str(weights), precision="int8"))
    extractor, patches = (
        Extractor(quantised, choose_device("cpu", "float32")),
        PATCHES[:, :side, :side].copy(),
    )
    features = extractor(patches)
    assert 0.99 < cosines(features, plain_features(encoder, patches)).min() < 0.999_999
    assert cosines(extractor(patches[2:]), features[2:]).min() > 0.9999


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


@needs_x86
def test_int8_is_refused_for_other_networks():
    with pytest.raises(HcftError, match="plain ResNets"):
        pretrained_encoder(EncoderSettings(name="uni", precision="int8"))


def test_a_deeper_networks_weights_are_not_cut_to_fit(tmp_path):
    torch.save(timm.create_model("resnet34").state_dict(), tmp_path / "resnet34.pt")
    with pytest.raises(HcftError, match=r"not resnet18 weights \('layer1\.2"):
        pretrained_encoder(EncoderSettings(name="resnet18", weights=str(tmp_path / "resnet34.pt")))
