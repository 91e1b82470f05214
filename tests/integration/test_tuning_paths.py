"""A whole round, while a fast path of fine-tuning fails."""

import pytest
import torch
from networks import CPU
from scenes import make_tiny_study

from napari_hcft.models.device import Device
from napari_hcft.models.encoder import Encoder
from napari_hcft.specs import EncoderSpec
from napari_hcft.training import precision


@pytest.fixture
def tuned_weights(cohort, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("napari_hcft.models.device._fastest_dtype", lambda _: CPU.dtype)

    def run(name):
        study = make_tiny_study(tmp_path / name, cohort, tiny_encoder)
        study.run(1, device="cpu")
        return study.round(1).model.read_bytes()

    return run


def test_a_graph_that_cannot_be_recorded_changes_nothing(tuned_weights, monkeypatch, caplog):
    expected = tuned_weights("plain")
    monkeypatch.setattr(Device, "has_cudnn", True)
    monkeypatch.setattr(EncoderSpec, "is_plain_resnet", True)
    assert tuned_weights("graph") == expected
    assert "Not using CUDA graphs" in caplog.text


def test_an_encoder_that_fails_in_bfloat16_is_tuned_in_float32(tuned_weights, monkeypatch, caplog):
    forward = Encoder.forward

    def faulty(self, images):
        if torch.is_autocast_enabled("cpu"):
            raise RuntimeError("no such kernel")
        return forward(self, images)

    monkeypatch.setattr(Encoder, "forward", faulty)
    monkeypatch.setattr(precision, "_CHECKED", {})
    monkeypatch.setattr("napari_hcft.models.device._fastest_dtype", lambda _: torch.bfloat16)
    assert tuned_weights("study")
    assert "Not using bfloat16 to train resnet18 (no such kernel)" in caplog.text


def test_batch_norm_learns_from_contiguous_images_where_the_device_needs_them(tuned_weights, monkeypatch):
    contiguous = []

    def note(module, inputs):
        if isinstance(module, torch.nn.BatchNorm2d) and inputs[0].requires_grad:
            contiguous.append(inputs[0].is_contiguous())

    monkeypatch.setattr(Device, "memory_format", torch.contiguous_format)
    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        tuned_weights("study")
    assert set(contiguous) == {True}
