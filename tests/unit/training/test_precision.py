from dataclasses import replace

import numpy as np
import pytest
import torch
from networks import BINARY, CPU

from napari_hcft.models.heads import HEADS
from napari_hcft.progress import silent
from napari_hcft.settings import HeadSettings
from napari_hcft.training import loop, precision
from napari_hcft.training.head import LabelledBag, fit_head

BFLOAT16 = replace(CPU, dtype=torch.bfloat16)


@pytest.fixture(autouse=True)
def nothing_checked_yet(monkeypatch):
    monkeypatch.setattr(precision, "_CHECKED", {})


def broken(values):
    raise RuntimeError("no such kernel")


def checked(fault):
    """The device that a network is trained on, if `fault` befalls its outputs in bfloat16."""
    with CPU.seeded(0):
        network = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout())
        batch = torch.randn(4, 8)

    def forward():
        return fault(network(batch)) if torch.is_autocast_enabled("cpu") else network(batch)

    return precision.training_device(BFLOAT16, "a network", network, forward), network


def test_a_sound_network_stays_in_bfloat16_and_the_check_leaves_no_trace(caplog):
    device, network = checked(lambda values: values)
    assert (device, caplog.messages) == (BFLOAT16, [])
    assert [parameter.grad for parameter in network.parameters()] == [None] * 4
    assert network[1].num_batches_tracked == 0


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (broken, "no such kernel"),
        (lambda values: 1.5 * values, "50% off"),
        (lambda values: values + (0 * values).sqrt(), "gradients are not all numbers"),
    ],
)
def test_bfloat16_gives_way_to_float32_and_says_so_once(fault, cause, caplog):
    assert [checked(fault)[0] for _ in range(2)] == [CPU, CPU]
    (line,) = caplog.messages
    assert cause in line


def test_a_head_whose_bfloat16_fails_is_trained_as_in_float32(tmp_path, monkeypatch):
    forward = HEADS["mean"].forward
    monkeypatch.setattr(
        HEADS["mean"],
        "forward",
        lambda self, bag: broken(bag) if torch.is_autocast_enabled("cpu") else forward(self, bag),
    )
    features = np.random.default_rng(0).standard_normal((600, 16), np.float32)
    bags, fits = [LabelledBag(1, lambda: features)], []
    for device in (CPU, BFLOAT16):
        with device.seeded(0):
            head = HEADS["mean"](16, BINARY)
        context = loop.TrainingContext(device, (0,), tmp_path / "unused", silent)
        fits.append(fit_head(head, bags, bags, HeadSettings(max_epochs=2), context))
    assert fits[0].epochs == fits[1].epochs
