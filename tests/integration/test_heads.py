"""Every head, trained on planted bags."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from networks import (
    BINARY,
    fitted,
    planted_bags,
)

from napari_hcft.models.device import Device
from napari_hcft.models.heads import HEADS
from napari_hcft.progress import silent
from napari_hcft.settings import HeadSettings
from napari_hcft.training import loop
from napari_hcft.training.head import LabelledBag, fit_head


@pytest.mark.parametrize("name", HEADS)
def test_a_head_learns_a_planted_signal_and_points_at_it(name, tmp_path):
    budget = {"max_epochs": 25, "learning_rate": 3e-3}
    if name == "transmil":
        budget = {"max_epochs": 6}
    head, _ = fitted(tmp_path, planted_bags(30, 0), planted_bags(4, 1), name=name, **budget)
    for bag in planted_bags(6, 2):
        output = head(torch.from_numpy(bag.read_features()))
        assert output.slide_logits.argmax() == bag.label
        # TransMIL's classifier is trained on the class token alone, so only its attention need point.
        scores = output.log_attention if name == "transmil" else output.patch_logits.log_softmax(1)
        assert not bag.label or scores[:, 1].argmax() < 3


@pytest.mark.parametrize("name", ["abmil", "dsmil", "dtfd"])
def test_cdne_packs_normal_slides_tighter_than_positive_ones(name, tmp_path):
    _, fit = fitted(
        tmp_path,
        planted_bags(30, 0),
        planted_bags(6, 1),
        name=name,
        auxiliary="cdne",
        max_epochs=12,
        learning_rate=3e-3,
    )
    spread = fit.diagnostics["spread"][:, :, 0]
    first, last = spread[0], spread[~np.isnan(spread[:, 0])][-1]
    assert last[::2].max() < min(last[1::2].min(), first[::2].min())


@pytest.mark.parametrize(
    "settings", [{"name": "transmil"}, {"averaged": True}, {"name": "acmil", "auxiliary": "cdne"}]
)
def test_training_resumes_exactly(settings, tmp_path, monkeypatch):
    bags = planted_bags(6, 0), planted_bags(2, 1)
    whole, _ = fitted(tmp_path / "a", *bags, max_epochs=3, **settings)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(ZeroDivisionError):
        fitted(tmp_path, *bags, report=lambda progress: 1 / (progress.done < 1.5), max_epochs=3, **settings)
    resumed, _ = fitted(tmp_path, *bags, max_epochs=3, **settings)
    assert all(map(torch.equal, whole.parameters(), resumed.parameters()))


@pytest.mark.parametrize("name", HEADS)
def test_a_large_bag_learns_alike_in_bfloat16(name, tmp_path):
    features = np.random.default_rng(0).standard_normal((600, 16), np.float32)
    bags, losses = [LabelledBag(1, lambda: features)] * 2, []
    for dtype in (torch.float32, torch.bfloat16):
        device = Device(torch.device("cpu"), dtype)
        with device.seeded(0):
            head = HEADS[name](16, BINARY)
        settings = HeadSettings(max_epochs=1, auxiliary="none" if name == "abmil-bcl" else "cdne")
        fit = fit_head(
            head, bags, bags, settings, loop.TrainingContext(device, (0,), tmp_path / "unused", silent)
        )
        losses.append(fit.epochs[0].validation_loss)
    assert losses[1] == pytest.approx(losses[0], abs=0.1)


# All sizes are a sixteenth of the real ones, and so is the memory that grows with a bag.
HUGE_BAG = """
import re, sys, numpy as np
from pathlib import Path
from napari_hcft.models.device import choose_device
from napari_hcft.models.heads import HEADS, base, transmil
from napari_hcft.settings import HeadSettings, Task
from napari_hcft.training.head import LabelledBag, fit_head
from napari_hcft.training.loop import TrainingContext

base._CHUNK //= 16
transmil._LONG_BAG //= 16
settings = HeadSettings(max_epochs=1, max_patches=HeadSettings().max_patches // 16)
context = TrainingContext(choose_device("cpu", "float32"), (0,), Path(sys.argv[1]) / "unused", id)
for count in (20, 400_000 // 16):
    features = np.random.default_rng(0).random((count, 32), np.float32)
    bags = [LabelledBag(1, lambda: features)]
    for kind in HEADS.values():
        fit_head(kind(32, Task(classes=("a", "b"))), bags, bags, settings, context)
    print(int(re.search(r"VmHWM:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) / 2**20)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's measure of peak memory")
def test_every_head_would_take_400_000_patches_in_bounded_memory(tmp_path):
    command = [sys.executable, "-c", HUGE_BAG, tmp_path]
    # Small tensors then go back to the system when they are freed, as large ones do.
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(2**20), "OMP_NUM_THREADS": "1"}
    printed = subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout
    small, large = map(float, printed.split())
    assert 0 < 16 * (large - small) < 8  # Gigabytes. It is 7, with costs that do not grow counted 16 times.
