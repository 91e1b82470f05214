import shutil

import numpy as np
import pytest
from driving import shown_cells, stored_cells
from qtpy.QtCore import QPoint
from scenes import PATCH, scene, write_tiff

from napari_hcft.gui.canvas import CONTOURS, HEATMAP
from napari_hcft.gui.heatmaps.maps import class_maps
from napari_hcft.gui.layers import to_world
from napari_hcft.gui.overlay import Style
from napari_hcft.metrics.scores import Heatmap, Scores
from napari_hcft.settings import Task


def test_heatmaps_show_the_stored_scores(session, finished):
    session.open(finished)
    dock, name = session.dock("Heatmaps"), session.bench.slide_id
    assert (finished.slides[name].split, finished.slides[name].label) == ("train", 1)
    session.choose(dock.models.choice, 1)
    for kind in finished.scores(name, 1).scores.heatmaps:
        session.choose(dock.controls.kind, kind)
        assert np.array_equal(shown_cells(session), stored_cells(finished, name, 1, kind), equal_nan=True)
    session.choose(dock.controls.kind, Heatmap.PATCH_CLASSIFIER)
    session.click(dock.models.flip_button)
    cells = stored_cells(finished, name, 0)
    assert np.array_equal(shown_cells(session), cells, equal_nan=True)
    assert "has no patch classifier" in dock.controls.meaning.text()
    session.viewer.cursor.position = to_world(session.bench.canvas.slide, 2.9 * PATCH, 3.1 * PATCH)
    assert f"{cells[3, 2]:.3f}" in dock.readout.text()
    session.click(dock.lists.tabBar(), dock.lists.tabBar().tabRect(1).center())
    session.click_item(dock.top_patches, dock.top_patches.index_of(0))
    scored = finished.scores(name, 0)
    best = scored.grid.coords[scored.scores.heatmap(1).argmax()]
    assert session.bench.canvas.camera.centre == pytest.approx(best + PATCH / 2)


def test_the_map_can_be_outlined_or_hidden_to_show_the_tissue(session, finished):
    session.open(finished)
    dock, canvas, legend = session.dock("Heatmaps"), session.bench.canvas, session.bench.navigator.legend
    row, column = np.unravel_index(np.nanargmax(shown_cells(session)), shown_cells(session).shape)
    point = session.on_screen((column + 0.5) * PATCH, (row + 0.5) * PATCH)

    def lesion_colour():
        return session.picture()[point.y(), point.x()]

    coloured = lesion_colour()
    assert legend.isVisible()
    session.press("H")
    tissue = lesion_colour()
    assert not legend.isVisible()
    assert not dock.controls.map_shown.isChecked()
    session.press("H")
    session.click(dock.controls.look.buttons[Style.OUTLINE])
    assert len(canvas.layer(CONTOURS).data) >= 4
    assert np.abs(lesion_colour() - tissue).sum() < np.abs(coloured - tissue).sum() / 2


def test_several_lesions_are_shown_together_at_first(session):
    task = Task(classes=("normal", "adeno", "squamous"), kind="subtypes", normal="normal")
    logs = np.log(np.full((4, 3), 1 / 3, np.float32))
    scores = Scores(np.float32([0.1, 0.2, 0.7]), logs, logs)
    controls = session.dock("Heatmaps").controls
    controls.offer_classes(task, tells_unfamiliar=False)
    for kind, names in ((Heatmap.PROBABILITY, ["adeno", "squamous"]), (Heatmap.ATTENTION, ["squamous"])):
        assert [each.name for each in class_maps(task, scores, controls.shown_class.value, kind)] == names


def test_a_slide_never_seen_is_scored_live_from_a_model_file(session, finished, cohort, tmp_path):
    dock = session.dock("Heatmaps")
    pieces = []
    dock.source.worker.message.connect(pieces.append)
    session.viewer.open(
        shutil.copy(cohort / "slides" / "tumor_7.tif", tmp_path / "new.tif"), plugin="napari-hcft"
    )
    session.viewer.scene.camera.center = to_world(session.bench.canvas.slide, 250, 250)
    dock.models.use_file(finished.round(1).model)
    session.wait(lambda: dock.source.result and dock.source.result.whole)
    assert pieces[0].grid.coords.tolist() == [[6 * PATCH, 6 * PATCH]]  # Where the user was looking.
    assert shown_cells(session) == pytest.approx(stored_cells(finished, "tumor_7", 1), abs=0.02, nan_ok=True)


def test_a_slide_that_the_user_opened_is_never_refilled_and_takes_its_heatmap_with_it(
    session, finished, cohort, tmp_path
):
    session.open(finished)
    session.viewer.open(write_tiff(tmp_path / "large.tif", scene(), mpp=8), plugin="napari-hcft")
    (own,) = session.viewer.open(cohort / "slides" / "tumor_6.tif", plugin="napari-hcft")
    session.settle()
    assert np.array_equal(shown_cells(session), stored_cells(finished, "tumor_6", None), equal_nan=True)
    session.bench.show_slide("normal_0")
    session.settle()
    assert (own.name, own.visible) == ("tumor_6", False)
    assert not session.bench.canvas.layer(HEATMAP).editable
    session.viewer.reset_view()  # napari's Home button, which the large hidden slide must not mislead.
    assert session.bench.canvas.camera.field.width() < 2 * session.bench.canvas.slide.width
    session.viewer.layers.remove("normal_0")
    assert not session.bench.canvas.layer(HEATMAP).data.any()
    assert not session.bench.navigator.legend.isVisible()


def test_the_navigator_steps_through_the_table_and_moves_about_a_slide(session, finished):
    session.open(finished)
    navigator, camera = session.bench.navigator, session.bench.canvas.camera
    session.dock("Study").search.setText("tumor_ train")
    session.click(navigator.next_button)
    assert session.bench.slide_id == navigator.name.text() == "tumor_1"
    session.press("Alt+Left")
    assert (session.bench.slide_id, navigator.previous_button.isEnabled()) == ("tumor_0", False)
    assert not navigator.overview.isVisible()
    session.viewer.scene.camera.zoom = 8
    assert navigator.magnification.text() == "80×"
    session.click(
        navigator.overview, QPoint(navigator.overview.width() // 4, navigator.overview.height() // 2)
    )
    assert camera.centre == pytest.approx((2 * PATCH, 4 * PATCH), abs=2)
    session.click(navigator.fit_button)
    assert not navigator.overview.isVisible()
