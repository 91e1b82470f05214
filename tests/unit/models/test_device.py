"""Choosing among GPUs, which are pretended here."""

from contextlib import nullcontext

import pytest
import torch

from napari_hcft import HcftError
from napari_hcft.models import device as devices
from napari_hcft.models import gpus
from napari_hcft.models.device import Device, choose_device

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nFor debugging..."


@pytest.fixture
def machine(monkeypatch):
    """Gives PyTorch cards of these compute capabilities, and gives NVIDIA's driver these answers."""

    def build(capabilities=(), **driver):
        def capability(name):
            return capabilities[torch.device(name).index]

        def run_a_kernel(name):
            if capability(name) < (7, 5):
                raise RuntimeError(NO_KERNEL)

        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "get_device_capability", capability)
        monkeypatch.setattr(gpus, "_run_a_kernel", run_a_kernel)
        monkeypatch.setattr(gpus, "_ask_driver", lambda field: driver.get(field, ""))

    devices._usable.cache_clear()
    yield build
    devices._usable.cache_clear()


def test_an_unknown_device_is_named():
    with pytest.raises(HcftError, match="no device 'cuda:99'"):
        choose_device("cuda:99")


def test_auto_passes_over_a_card_that_cannot_run_a_kernel(machine, caplog):
    machine([(7, 0), (8, 0)])
    assert str(choose_device().torch_device) == "cuda:1"
    assert "cuda:0 cannot run" in caplog.text


def test_a_v100_is_told_which_build_to_install(machine, caplog):
    machine([(7, 0)], driver_version="580.65.06")
    assert [choose_device().kind for _ in range(2)] == ["cpu", "cpu"]
    (warning,) = caplog.messages
    assert "no kernel image" in warning
    assert warning.endswith("/whl/cu126")
    with pytest.raises(HcftError, match="/whl/cu126"):
        choose_device("cuda")


@pytest.mark.parametrize(
    ("capability", "driver", "advice"),
    [
        ("8.0", "535.104.05", "/whl/cu126"),
        ("6.1", "580.65.06", "/whl/cu126"),
        ("8.9", "581.29", "/whl/cu130"),
        ("12.0", "570.86.10", "driver to 580"),
        ("", "470.256.02", "driver to 580"),
        ("3.7", "470.256.02", "too old"),
    ],
)
def test_a_card_that_pytorch_does_not_see_is_named_with_the_remedy(
    machine, capability, driver, advice, caplog
):
    machine(name="Some Card", compute_cap=capability, driver_version=driver)
    assert choose_device().kind == "cpu"
    assert f"Some Card with driver {driver}" in caplog.text
    assert advice in caplog.text
    with pytest.raises(HcftError, match=advice):
        choose_device("cuda")


def test_nothing_is_said_where_no_gpu_was_to_be_expected(machine, monkeypatch, caplog):
    machine()
    assert choose_device().kind == "cpu"
    machine(name="Some Card")
    assert choose_device("cpu").kind == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpus.why_no_cuda() is None
    assert caplog.messages == []


def test_cuda_computes_without_tf32_and_trains_attention_repeatably(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())
    monkeypatch.setattr(Device, "forked_random_state", lambda _: torch.random.fork_rng([]))
    cudnn, cuda = torch.backends.cudnn, torch.backends.cuda
    with Device(torch.device("cuda:0"), torch.float32).seeded(0):
        assert (cudnn.enabled, cudnn.deterministic, cudnn.allow_tf32) == (True, True, False)
        assert not any([cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled()])
    assert cudnn.allow_tf32
    assert cuda.flash_sdp_enabled()


def test_only_mps_keeps_channels_first():
    formats = {
        kind: Device(torch.device(kind), torch.float32).memory_format for kind in ("cpu", "cuda", "mps")
    }
    assert formats == {
        "cpu": torch.channels_last,
        "cuda": torch.channels_last,
        "mps": torch.contiguous_format,
    }
