import numpy as np
import psutil
import pytest
from PIL import Image
from scenes import corrupt, scene, write_tiff
from torchvision.datasets import VisionDataset
from torchvision.transforms.functional import pil_to_tensor

from napari_hcft.training import dataset as datasets
from napari_hcft.training.dataset import PatchDataset


@pytest.fixture
def slides(tmp_path):
    return [write_tiff(tmp_path / f"{seed}.tif", scene(200, 200, seed)) for seed in range(3)]


def test_it_gives_pictures_and_targets_as_an_image_folder_does(slides):
    dataset = PatchDataset(
        [(slides[0], 50, 70, 32), (slides[1], 60, 40, 64)], np.array([1, 0]), ("a", "b"), 32
    )
    assert isinstance(dataset, VisionDataset)
    assert (dataset.classes, dataset.class_to_idx, dataset.targets) == (["a", "b"], {"a": 0, "b": 1}, [1, 0])
    assert "Number of datapoints: 2" in repr(dataset)
    (first, target), (second, _) = dataset
    assert (first.mode, target) == ("RGB", 1)
    assert np.array_equal(first, scene(200, 200, 0)[70:102, 50:82])
    assert np.array_equal(second, Image.fromarray(scene(200, 200, 1)[40:104, 60:124]).reduce(2))


def test_the_users_transforms_are_applied(slides):
    dataset = PatchDataset(
        [(slides[0], 0, 0, 16)], [1], "ab", 16, transform=pil_to_tensor, target_transform=str
    )
    image, target = dataset[0]
    assert (image.shape, target) == ((3, 16, 16), "1")


def test_few_slides_are_open_at_once(slides, monkeypatch):
    def open_now():
        return sorted(
            file.path[-5:] for file in psutil.Process().open_files() if str(slides[0].parent) in file.path
        )

    monkeypatch.setattr(datasets, "_MAX_OPEN_SLIDES", 2)
    dataset = PatchDataset([(slides[index], 50, 50, 16) for index in (0, 1, 0, 2)], [0] * 4, "a", 16)
    assert len(list(dataset)) == 4
    assert open_now() == ["0.tif", "2.tif"]
    dataset.close()
    assert open_now() == []


def test_a_damaged_tile_is_named(slides, caplog):
    corrupt(slides[0], [0])
    PatchDataset([(slides[0], 8, 16, 16)], [0], "a", 16)[0]
    assert "0.tif: a damaged tile at 8, 16" in caplog.text


def test_each_patch_needs_a_target(slides):
    with pytest.raises(ValueError, match="1 patches, but 2 targets"):
        PatchDataset([(slides[0], 0, 0, 16)], [0, 1], "ab", 16)
