import h5py
import numpy as np
import pytest

from napari_hcft.exchange.features import describe_features, find_features
from napari_hcft.settings import PatchSettings

CELLS = np.argwhere(np.ones((10, 10)))


def write(path, step, name=None, root=None, **notes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("coords", data=CELLS * step).attrs.update(notes)
        file.attrs.update(root or {})
        if name:
            file[name] = np.ones((100, 8), np.float16)
    return path


def scale(path, slide_mpp=None):
    described = describe_features(path, slide_mpp, PatchSettings())
    return described.grid.coords.max(), described.grid.span, described.grid.slide_mpp, described.microns


@pytest.mark.parametrize(
    ("step", "root"),
    [
        (256.0, {"unit": "um", "tile_size_um": 256, "tile_size_px": 224}),
        (256.0, {"tile_size_um": 256}),
        (256.0, {"unit": "um", "tile_size": 256.0}),
        (256.0, {"unit": np.bytes_("um"), "tile_size": 256.0}),
        (224, {"unit": "px", "tile_size": 224}),
        (224, {}),
    ],
)
def test_every_version_of_stamp_gives_level_0_pixels(step, root, tmp_path):
    assert scale(write(tmp_path / "a.h5", step, "feats", root), 0.25) == (9216, 1024, 0.25, 256)


@pytest.mark.parametrize("span", [{}, {"patch_size_level0": 1024}])
@pytest.mark.parametrize("beside", [False, True])
def test_tridents_magnifications_give_the_scale(span, beside, tmp_path):
    notes = {"patch_size": 256, "level0_magnification": 40, "target_magnification": 10} | span
    path = write(tmp_path / "features_uni" / "a.h5", 512, "features", **({} if beside else notes))
    if beside:
        write(tmp_path / "patches" / "a_patches.h5", 512, **notes)
    assert scale(path) == (4608, 1024, 0.25, 256)
    assert scale(path, 0.23)[2] == 0.23


@pytest.mark.parametrize("level", [{"patch_level": 1, "downsample": [4.0, 4.0]}, {"patch_level": 1}, None])
def test_clams_patches_have_a_scale_only_with_their_slides(level, tmp_path):
    path = write(tmp_path / "h5_files" / "a.h5", 896, "features")
    if level:
        write(tmp_path / "patches" / "a.h5", 896, patch_size=224, **level)
    assert scale(path, 0.25) == (8064, 896, 0.25, 224)
    assert scale(path)[3] is None


def test_a_span_that_few_patches_suggest_refuses_nothing(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(features=np.ones((3, 8)), coords=[[0, 0], [2048, 0], [4096, 0]])
    assert scale(tmp_path / "a.h5", 0.25)[3] is None


def test_only_the_features_of_patches_are_found(tmp_path):
    for name in ("features_uni/a.h5", "patches/a_patches.h5", "slide_features_titan/a.h5"):
        write(tmp_path / name, 256)
    assert find_features(tmp_path) == [tmp_path / "features_uni" / "a.h5"]
