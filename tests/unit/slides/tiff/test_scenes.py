import pickle

import numpy as np
import pytest
import tifffile
from scenes import scene, shrunk, write_svs, write_tiff
from slide_files import OME_MPP, SCENE, TILED, resolution, whole, write_ome

from napari_hcft import HcftError, open_slide
from napari_hcft.execution.batch import named_slides
from napari_hcft.slides.opening import find_slides, fingerprint, main_file, scene_holder, scenes_of, slide_id

HALF = scene(350, 250, seed=1)[::-1].copy()
LABEL = np.zeros((125, 175, 3), np.uint8)


def downsamples(path):
    return [level.downsample for level in open_slide(path).levels]


def write_pages(path, *pages, **shared):
    with tifffile.TiffWriter(path) as file:
        for pixels, options in pages:
            file.write(pixels, **TILED | {"metadata": None} | shared | options)
    return path


def test_each_scene_is_a_slide_with_its_own_name_pyramid_and_fingerprint(tmp_path):
    pictures = [HALF, SCENE, SCENE[::-1]]
    file = write_ome(tmp_path / "x.ome.tif", *pictures)
    paths = pickle.loads(pickle.dumps(find_slides(tmp_path)))
    assert [path.name for path in paths] == ["x.ome.tif#1", "x.ome.tif#2", "x.ome.tif#3"]
    assert [slide_id(path.name) for path in paths] == ["x-scene1", "x-scene2", "x-scene3"]
    assert list(named_slides(file).values()) == paths
    assert len(set(map(fingerprint, paths))) == 3
    for path, pixels in zip(paths, pictures, strict=True):
        assert main_file(path) == scene_holder(path) == file
        with open_slide(path) as slide:
            assert (slide.path, slide.mpp, len(slide.levels)) == (path, 0.5, 2)
            assert np.array_equal(whole(slide), pixels)
            assert np.array_equal(whole(slide, 1), shrunk(pixels, 4))


def test_a_files_plain_name_stands_for_its_largest_scene(tmp_path):
    file = write_ome(tmp_path / "x.ome.tif", HALF, SCENE, SCENE[::-1])
    assert np.array_equal(whole(open_slide(file)), SCENE)
    assert downsamples(file) == [1, 4]
    assert fingerprint(file) == fingerprint(tmp_path / "x.ome.tif#2")
    with pytest.raises(HcftError, match=r"x\.ome\.tif#4: the file has 3 scene"):
        open_slide(tmp_path / "x.ome.tif#4")


def test_scenes_of_one_size_each_have_their_own_pixel_size(tmp_path):
    with tifffile.TiffWriter(tmp_path / "x.ome.tif") as file:
        for mpp in (0.25, 0.5):
            file.write(HALF, metadata={"PhysicalSizeX": mpp}, **TILED)
    assert [open_slide(path).mpp for path in find_slides(tmp_path)] == [0.25, 0.5]


@pytest.mark.parametrize("metadata", [OME_MPP, {}])
def test_an_ome_scene_with_the_proportions_of_a_level_is_not_one(metadata, tmp_path):
    path = write_pages(tmp_path / "x.ome.tif", (SCENE, {}), (HALF, {}), metadata=metadata)
    assert [downsamples(each) for each in scenes_of(path)] == [[1], [1]]


def test_a_plain_tiff_may_hold_several_pyramids(tmp_path):
    reduced = {"subfiletype": 1}
    pages = (
        (SCENE, {}),
        (shrunk(SCENE, 4), reduced),
        (SCENE[::-1], {}),
        (shrunk(SCENE[::-1], 4), reduced),
        (HALF, {}),
    )
    first, second, third = scenes_of(write_pages(tmp_path / "x.tif", *pages, **resolution(0.5)))
    assert np.array_equal(whole(open_slide(first), 1), shrunk(SCENE, 4))
    assert np.array_equal(whole(open_slide(second), 1), shrunk(SCENE[::-1], 4))
    assert np.array_equal(whole(open_slide(third)), HALF)


@pytest.mark.parametrize(
    ("name", "shared"), [("x.tif", {}), ("x.tif", resolution(0.5)), ("x.ome.tif", {"metadata": {}})]
)
def test_levels_that_the_file_does_not_mark_are_known_by_their_pixels(name, shared, tmp_path):
    path = write_pages(tmp_path / name, *[(shrunk(SCENE, n), {}) for n in (1, 2, 8)], **shared)
    assert (scenes_of(path), downsamples(path)) == ([path], [1, 2, 8])


def test_a_padded_level_is_neither_a_level_nor_a_scene(tmp_path):
    padded = np.pad(shrunk(SCENE, 4), ((0, 3), (0, 17), (0, 0)))
    path = write_pages(tmp_path / "x.tif", (SCENE, {}), (padded, {}))
    assert (scenes_of(path), downsamples(path)) == ([path], [1])


def test_all_levels_of_an_irregular_pyramid_are_found(tmp_path):
    assert downsamples(write_tiff(tmp_path / "a.tif", SCENE, factors=(1, 4, 8, 16))) == [1, 4, 8, 16]


def test_labels_and_thumbnails_are_neither_levels_nor_scenes(tmp_path):
    def qptiff(kind, **options):
        return {"description": f"<Description><ImageType>{kind}</ImageType></Description>"} | options

    write_svs(tmp_path / "a.svs", SCENE)
    write_pages(
        tmp_path / "b.qptiff",
        (SCENE, qptiff("FullResolution")),
        (shrunk(SCENE, 8), qptiff("Thumbnail", tile=None)),
        (shrunk(SCENE, 4), qptiff("ReducedResolution", subfiletype=1)),
        (HALF, qptiff("Label")),
        software="PerkinElmer-QPI",
    )
    write_pages(
        tmp_path / "c.ome.tif",
        (SCENE, {"metadata": OME_MPP, "subifds": 1}),
        (shrunk(SCENE, 4), {"subfiletype": 1}),
        (LABEL, {"metadata": {"Name": "label image"}}),
        (np.zeros((900, 900, 3), np.uint8), {"metadata": {"Name": "macro image"}}),
        (HALF, {"metadata": {"PhysicalSizeX": 12}}),
    )
    write_pages(tmp_path / "d.tif", (SCENE, {}), (shrunk(SCENE, 4), {}), (LABEL[:60], {"tile": None}))
    paths = find_slides(tmp_path)
    assert [slide_id(path.name) for path in paths] == ["a", "b", "c", "d"]
    for path in paths:
        assert downsamples(path) == [1, 4]
        assert whole(open_slide(path), 1).min() > 0
