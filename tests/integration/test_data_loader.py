import multiprocessing

import pytest
import torch
from scenes import scene, write_tiff
from torch.utils.data import DataLoader
from torchvision.transforms.functional import pil_to_tensor

from napari_hcft.training.dataset import PatchDataset


@pytest.fixture
def slides(tmp_path):
    return [write_tiff(tmp_path / f"{seed}.tif", scene(200, 200, seed)) for seed in range(3)]


@pytest.mark.parametrize(("method", "workers"), [("fork", 2), ("spawn", 1)])
def test_workers_read_what_their_parent_does_while_it_has_the_slides_open(slides, method, workers):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system cannot {method}")
    patches = [(slide, x, 100, 32) for x in range(0, 160, 4) for slide in slides]
    dataset = PatchDataset(patches, [0] * len(patches), ["a"], 32, transform=pil_to_tensor)
    expected = torch.stack([image for image, _ in dataset])
    loader = DataLoader(dataset, batch_size=4, num_workers=workers, multiprocessing_context=method)
    assert torch.cat([images for images, _ in loader]).equal(expected)
