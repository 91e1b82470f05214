from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from networks import (
    CPU,
    PATCHES,
    TINY_VIT,
    cosines,
    needs_x86,
    plain_features,
    save_timm_folder,
    spell_out_cudnn,
)

from napari_hcft import HcftError
from napari_hcft.models.device import Device
from napari_hcft.models.encoder import Encoder
from napari_hcft.models.extractor import Extractor
from napari_hcft.models.kernels import int8
from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.settings import EncoderSettings

SMALL = PATCHES[:, :32, :32].copy()


@pytest.fixture(scope="module")
def encoder(weights):
    return pretrained_encoder(EncoderSettings(name="resnet18", weights=str(weights)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("side", [256, 96])
def test_the_fast_path_agrees_with_a_plain_one(encoder, dtype, side):
    patches = PATCHES[:, :side, :side].copy()
    fast = Extractor(encoder, Device(torch.device("cpu"), dtype))(patches)
    assert cosines(fast, plain_features(encoder, patches)).min() > 0.999


def broken(*_):
    raise RuntimeError("no kernel image is available\nCompile with TORCH_USE_CUDA_DSA")


def test_a_path_is_checked_once_and_in_silence(encoder, caplog):
    extractor, plain_batches = Extractor(encoder, CPU), []
    fast, plain = extractor.paths
    extractor.use([fast, replace(plain, build=lambda: plain_batches.append(1) or plain.build())])
    assert np.array_equal(extractor(SMALL), extractor(SMALL))
    assert (plain_batches, extractor.failures, caplog.text) == ([1], {}, "")


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (broken, "(no kernel image is available)"),
        (lambda inputs, weight, shortcut, scale, *rest: torch.conv2d(inputs, weight, *rest).relu(), "% off"),
    ],
    ids=["fail", "forget the shortcut"],
)
def test_fused_convolutions_give_way_to_float16(encoder, kernel, cause, monkeypatch, caplog):
    spell_out_cudnn(monkeypatch)
    monkeypatch.setattr(torch, "cudnn_convolution_add_relu", kernel)
    monkeypatch.setattr(Device, "has_cudnn", True)
    monkeypatch.setattr("napari_hcft.models.encoding_paths.suits_cudnn", lambda _: True)
    extractor = Extractor(encoder, replace(CPU, dtype=torch.float16))
    assert cosines(extractor(SMALL[:1]), plain_features(encoder, SMALL[:1])).min() > 0.999
    (line,) = caplog.messages
    assert line.startswith("Not using fused convolutions")
    assert cause in line
    assert extractor.precision == "float16"


@pytest.mark.parametrize("fault", [broken, lambda features: 2 * features], ids=["fails", "disagrees"])
def test_half_precision_gives_way_to_float32(fault, tmp_path, monkeypatch, caplog):
    save_timm_folder(tmp_path / "vit", TINY_VIT)
    encoder, forward = pretrained_encoder(EncoderSettings(name=str(tmp_path / "vit"))), Encoder.forward
    expected = Extractor(encoder, CPU)(SMALL)

    def faulty(self, images):
        return fault(forward(self, images)) if torch.is_autocast_enabled("cpu") else forward(self, images)

    monkeypatch.setattr(Encoder, "forward", faulty)
    extractor = Extractor(encoder, replace(CPU, dtype=torch.bfloat16))
    assert np.array_equal(extractor(SMALL), expected)
    assert extractor.precision == "float32"
    assert "Not using bfloat16" in caplog.text


def test_a_network_that_cannot_be_folded_runs_as_it_is(encoder, monkeypatch):
    monkeypatch.setattr("napari_hcft.models.kernels.folding.fuse", broken)
    extractor = Extractor(encoder, CPU)
    assert extractor(SMALL) == pytest.approx(plain_features(encoder, SMALL), rel=1e-3, abs=1e-3)
    assert list(extractor.failures) == ["folded batch norm"]


def test_float16_that_overflows_gives_way_to_float32(encoder):
    encoder = deepcopy(encoder)
    encoder.network.bn1.weight.data *= 1e6
    extractor = Extractor(encoder, replace(CPU, dtype=torch.float16))
    assert cosines(extractor(SMALL[:1]), plain_features(encoder, SMALL[:1])).min() > 0.999
    assert extractor.precision == "float32"


@pytest.mark.parametrize("fault", [broken, lambda features: features * torch.inf], ids=["fails", "overflows"])
def test_a_path_that_passed_its_check_can_still_give_way(encoder, fault):
    extractor = Extractor(encoder, CPU)
    fast, plain = extractor.paths

    def faulty(images):
        return plain.build()(images) if len(images) == 1 else fault(plain.build()(images))

    extractor.use([replace(fast, build=lambda: faulty), plain])
    features = dict(extractor.stream([("passes", SMALL[:1]), ("fails", SMALL)]))
    assert features["fails"] == pytest.approx(plain_features(encoder, SMALL), rel=1e-3, abs=1e-3)
    assert list(extractor.failures) == [fast.name]


def test_weights_that_are_not_numbers_are_an_error(encoder):
    encoder = deepcopy(encoder)
    encoder.network.layer4[1].bn2.bias.data[0] = torch.inf
    with pytest.raises(HcftError, match="features that are not numbers"):
        Extractor(encoder, CPU)(SMALL)


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated: 17.9 GB)")],
    ids=["cuda", "mps"],
)
def test_running_out_of_memory_shrinks_the_batch_and_keeps_the_path(encoder, error, monkeypatch):
    extractor, encode = Extractor(encoder, CPU), Extractor._encode

    def cramped(self, patches):
        if len(patches) > 1:
            raise error
        return encode(self, patches)

    monkeypatch.setattr(Extractor, "_encode", cramped)
    assert extractor(SMALL) == pytest.approx(plain_features(encoder, SMALL), rel=1e-3, abs=1e-3)
    assert extractor.failures == {}


@needs_x86
def test_int8_kernels_give_way_to_the_same_rounding_in_float32(encoder, monkeypatch, caplog):
    quantised = deepcopy(encoder)
    quantised.spec = encoder.spec.model_copy(update={"int8": True})
    extractor = Extractor(quantised, CPU)
    paths, expected = extractor.paths, extractor(SMALL)
    assert extractor.failures == {}
    convolve = int8._Convolution._convolve
    for kernel in (broken, lambda *given: convolve(*given) // 2):
        monkeypatch.setattr(int8._Convolution, "_convolve", kernel)
        extractor.use(paths)
        features = extractor(SMALL)
        assert extractor.precision == "int8"
        assert (
            np.abs(features - expected).mean() < np.abs(features - plain_features(encoder, SMALL)).mean() / 2
        )
    assert caplog.text.count("Not using int8 kernels") == 2
