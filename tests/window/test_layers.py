import json
import time

import dask.array as da
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from napari.utils import resize_dask_cache
from scenes import GLASS, scene, write_svs, write_tiff

from napari_hcft import HcftError, open_slide
from napari_hcft.gui.canvas import ANNOTATIONS, HEATMAP
from napari_hcft.gui.layers import to_world
from napari_hcft.gui.overlay import ClassMap, Style, draw_overlay
from napari_hcft.gui.pyramid import lazy_pyramid
from napari_hcft.gui.reader import get_reader
from napari_hcft.slides.grid import Grid
from napari_hcft.slides.slide import Level


def test_a_slide_opens_as_lazy_levels_with_a_true_scale(session, tmp_path):
    (layer,) = session.viewer.open(write_svs(tmp_path / "a.svs", scene(), mpp="0.25"), plugin="napari-hcft")
    assert layer.multiscale
    assert all(isinstance(level, da.Array) for level in layer.data)
    assert (tuple(layer.scale), str(layer.units[0])) == ((0.25, 0.25), "micrometer")
    assert session.viewer.canvas.overlays.scale_bar.visible
    assert "Jane" not in repr(layer.metadata)
    assert resize_dask_cache().cache.total_bytes == 0  # napari's would take a quarter of the memory.


def test_a_view_of_a_huge_slide_reads_only_its_chunks_and_reads_them_once(tmp_path, monkeypatch):
    slide, boxes = open_slide(write_tiff(tmp_path / "a.tif", scene(), factors=(1,), tile=(240, 240))), []
    slide.levels = (Level(1_000_000, 1_000_000, 1),)  # Four million chunks, which must never be listed.
    read = slide.read_reduced
    monkeypatch.setattr(slide, "read_reduced", lambda *box, **how: boxes.append(box) or read(*box, **how))
    started = time.process_time()
    level = lazy_pyramid(slide)[0]
    for _ in range(2):
        view = np.asarray(level[:500, 100:700])
        assert np.array_equal(view, scene()[:, 100:])
        np.asarray(level[:480, :480])[:] = 0  # A program's own copy.
    assert sorted(boxes) == [(x, y, 480, 480) for x in (0, 480) for y in (0, 480)]
    assert time.process_time() - started < 2


def test_a_flat_slide_gets_small_levels(tmp_path):
    pixels = scene(5000, 300)
    levels = lazy_pyramid(open_slide(write_tiff(tmp_path / "a.tif", pixels, factors=(1,))))
    assert [level.shape[1] for level in levels] == [5000, 2500, 1250]
    assert np.array_equal(np.asarray(levels[0][100:290, 4000:4700:3]), pixels[100:290, 4000:4700:3])


def test_other_tiffs_are_left_to_other_readers_but_a_bad_slide_is_named(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", np.zeros((5, 8, 8), np.uint16))
    assert get_reader(str(tmp_path / "stack.tif")) is None
    (tmp_path / "a.svs").touch()
    with pytest.raises(HcftError, match="empty"):
        get_reader(str(tmp_path / "a.svs"))


def test_each_scene_is_a_layer_and_showing_one_puts_it_in_view(session, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for width in (700, 600):
            file.write(scene(width), photometric="rgb", tile=(64, 64))
    first, second = session.viewer.open(tmp_path / "a.ome.tif", plugin="napari-hcft")
    assert (second.visible, session.bench.canvas.slide.width) == (False, 700)
    second.visible = True
    assert (first.visible, session.bench.canvas.slide.width) == (False, 600)


def test_the_sample_opens(session):
    (layer,) = session.viewer.open_sample("napari-hcft", "synthetic")
    assert np.asarray(layer.data[-1]).std() > 20


@pytest.mark.parametrize("zoom", [8, 0.9])
def test_a_marker_in_the_far_corner_lines_up_with_its_heatmap_cell(session, tmp_path, zoom):
    x, y, span = 9984, 5888, 128
    pixels = np.full((6051, 10_203, 3), GLASS, np.uint8)
    pixels[y : y + span, x : x + span] = (0, 0, 255)
    session.viewer.open(write_tiff(tmp_path / "a.tif", pixels, 0.25, tile=(240, 240)), plugin="napari-hcft")
    canvas, camera = session.bench.canvas, session.viewer.scene.camera
    camera.center, camera.zoom = to_world(canvas.slide, x, y), zoom

    def bounds(channel):
        session.settle()
        picture = session.picture()
        places = np.argwhere(
            (picture[..., channel] > 200) & (picture[..., 1] < 122) & (picture[..., 2 - channel] < 130)
        )
        return np.r_[places.min(axis=0), places.max(axis=0)]

    marker = bounds(2)
    grid = Grid(np.array([[0, 0], [x, y]]), span, span, 0.25)
    red = ClassMap("", "", np.array([0, 1.0]), "", np.linspace((1, 0, 0, 0), (1, 0, 0, 1), 256))
    canvas.show_heatmap(draw_overlay(canvas.slide, grid, [red], "test", Style.PATCHES, 0))
    assert marker[2] - marker[0] == pytest.approx(span * 0.25 * zoom, abs=2)
    assert bounds(0) == pytest.approx(marker, abs=1)


def test_our_layers_can_be_saved_and_other_layers_still_can(session, finished, tmp_path):
    session.open(finished)
    canvas, scored = session.bench.canvas, finished.scores(session.bench.slide_id)
    canvas.layer(HEATMAP).save(str(tmp_path / "map.tif"), plugin="napari-hcft")
    with tifffile.TiffFile(tmp_path / "map.tif") as file:
        assert np.array_equal(file.asarray(), scored.grid.raster(scored.scores.heatmap(1)), equal_nan=True)
        assert 1e4 / file.pages[0].resolution[0] == pytest.approx(32)
    for role, count in ((HEATMAP, 36), (ANNOTATIONS, 1)):
        canvas.layer(role).save(str(tmp_path / "shapes.geojson"))
        assert len(json.loads((tmp_path / "shapes.geojson").read_text())["features"]) == count
    session.viewer.add_image(np.eye(4)).save(str(tmp_path / "other.tif"))
    assert np.array_equal(tifffile.imread(tmp_path / "other.tif"), np.eye(4))


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    pixels = scene(1300, 1100)
    return pixels, lazy_pyramid(open_slide(write_tiff(tmp_path_factory.mktemp("flat") / "a.tif", pixels)))[0]


@given(
    st.tuples(*(st.slices(side) | st.integers(-side, side - 1) for side in (1100, 1300, 3))),
    st.integers(1, 3),
)
def test_a_lazy_level_slices_as_an_array_does(flat, key, axes):
    pixels, level = flat
    assert np.array_equal(np.asarray(level[key[:axes]]), pixels[key[:axes]])
    assert np.array_equal(np.asarray(level[100:900][..., key[2]]), pixels[100:900][..., key[2]])
