from dataclasses import replace

import pytest
import torch
from networks import CPU, PATCHES

from napari_hcft.models.device import choose_device
from napari_hcft.training.augment import GENTLE, STAINS, STRONG, Augmentation


@pytest.mark.parametrize("augment", [STRONG, GENTLE, STAINS])
def test_each_patch_is_augmented_in_its_own_way_and_never_blackened(augment):
    images = torch.linspace(0.5, 0.8, 16).expand(8, 3, 16, 16)
    with choose_device("cpu").seeded(0):
        changed = augment(images)
    assert len(changed.flatten(1).unique(dim=0)) == 8
    assert changed.min() > 0.1
    assert changed.max() <= 1


def test_stain_jitter_changes_tissue_and_leaves_glass_white():
    images = torch.ones(8, 3, 4, 4)
    images[..., 1:3, 1:3] = torch.tensor([0.6, 0.3, 0.7]).view(3, 1, 1)
    changed = Augmentation(degrees=0, brightness_and_contrast=0, stain=0.3)(images)
    assert changed[..., 0, 0].min() > 0.999
    assert changed[..., 1, 1].std(0).min() > 0.01


@pytest.mark.parametrize("augment", [STRONG, GENTLE, STAINS])
def test_mixed_precision_does_not_reach_augmentation(augment):
    images, results = torch.from_numpy(PATCHES[:1]).permute(0, 3, 1, 2) / 255, []
    for device in (CPU, replace(CPU, dtype=torch.bfloat16)):
        with device.seeded(0), device.mixed_precision():
            results.append(augment(images))
    assert torch.equal(*results)
