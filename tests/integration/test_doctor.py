"""`hcft doctor`, with a smaller network and smaller patches than its own."""

import json
import logging
from dataclasses import replace

import pytest
import torch
from networks import CPU, spell_out_cudnn
from typer.testing import CliRunner

from napari_hcft.cli import app
from napari_hcft.execution import doctor
from napari_hcft.models.device import Device
from napari_hcft.training import device_checks


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(device_checks, "ENCODER", "resnet18-random")
    monkeypatch.setattr(device_checks, "_TIMED_SECONDS", 0)
    monkeypatch.setattr(Device, "batch_size", lambda *_: 1)
    for module in (doctor, device_checks):
        monkeypatch.setattr(module, "PATCH_SIZE", 32)
    yield
    logging.getLogger("napari_hcft").setLevel(logging.NOTSET)


def test_a_sound_machine_passes_and_is_timed():
    result = CliRunner().invoke(app, ["doctor", "--device", "cpu", "--json"])
    assert result.exit_code == 0, result.output
    checks = {check.pop("name"): check for check in json.loads(result.stdout)["checks"]}
    for name in ("Reading: 3 reader processes", "Encoding: folded batch norm", "Fine-tuning: plain float32"):
        assert checks[name]["patches_per_second"] > 0
    assert {check["problem"] for check in checks.values()} == {None}


def test_it_says_what_to_install_for_a_card_that_pytorch_cannot_use(monkeypatch):
    card = {"name": "Tesla V100", "compute_cap": "7.0", "driver_version": "535.104.05"}
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("napari_hcft.models.gpus._ask_driver", card.get)
    monkeypatch.setattr("napari_hcft.models.device._usable", lambda _: "cpu")
    monkeypatch.setattr(doctor, "candidates", lambda _: ["cpu"])
    monkeypatch.setattr(doctor, "path_checks", lambda _: [])
    result = CliRunner().invoke(app, ["doctor"])
    assert result.exit_code == 1
    assert "Tesla V100" in result.stdout
    assert "/whl/cu126" in result.stdout


def test_each_failure_is_named_and_the_other_checks_go_on(monkeypatch):
    spell_out_cudnn(monkeypatch)
    monkeypatch.setattr(torch, "cudnn_convolution_relu", lambda *given: -torch.conv2d(*given))
    monkeypatch.setattr(Device, "has_cudnn", True)
    device = replace(CPU, dtype=torch.float16)
    checks = [*device_checks.encoding_checks(device), *device_checks.tuning_checks(device)]
    failed = {check.name for check in checks if check.problem}
    assert failed == {"Encoding: fused convolutions", "Fine-tuning: CUDA graphs"}
    assert {"Encoding: float16", "Fine-tuning: a seed repeats"} <= {check.name for check in checks}


def test_a_device_is_compared_with_the_cpu():
    encoder = device_checks.pretrained_encoder(device_checks.EncoderSettings(name="resnet18-random"))
    other = type("ChannelsFirst", (Device,), {"memory_format": torch.contiguous_format})(
        CPU.torch_device, CPU.dtype
    )
    assert (
        device_checks.attempt("features", lambda: device_checks._compare_features(encoder, other)).problem
        is None
    )
    assert (
        device_checks.attempt("gradients", lambda: device_checks._compare_gradients(encoder, other)).problem
        is None
    )
