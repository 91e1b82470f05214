import numpy as np
import pytest
import shapely
from driving import shown_cells, stored_cells
from scenes import PATCH, read_rows

from napari_hcft import find_lesions
from napari_hcft.gui.canvas import LESION, REGIONS
from napari_hcft.gui.sketchpad import Tool


def test_paint_see_the_preview_undo_keep_the_round_and_export(desktop, session, study):
    session.open(study)
    dock, canvas, name = session.dock("Heatmaps"), session.bench.canvas, session.bench.slide_id
    stored = stored_cells(study, name, 1)
    row, column = np.unravel_index(np.nanargmax(stored), stored.shape)
    x, y = (column + 0.5) * PATCH, (row + 0.5) * PATCH

    def regions():
        return study.review().regions(name)

    def paint():
        corners = [(-1, -1), (1, -1), (1, 1), (-1, 1)]
        stroke = [session.on_screen(x + across * PATCH / 4, y + down * PATCH / 4) for across, down in corners]
        desktop.drag(session.canvas_widget, stroke, between=session.settle)
        session.wait(lambda: canvas.overlay.title.startswith("Preview"), seconds=30)

    desktop.click(dock.tools.tool.buttons[Tool.BRUSH])
    session.wait(session.bench.navigator.sketchpad.isVisible, seconds=20)
    scale = canvas.camera.scale
    desktop.click(session.canvas_widget, button=desktop.WHEEL_DOWN)
    session.wait(lambda: canvas.camera.scale < scale, seconds=20)
    paint()
    (region,) = regions()
    assert region.area.bounds[0] == pytest.approx(x - PATCH / 4 - 28 / canvas.camera.scale, abs=1)
    assert shown_cells(session)[row, column] < stored[row, column]
    assert len(canvas.layer(REGIONS).data)
    desktop.press("ctrl+z")
    session.wait(lambda: not canvas.overlay.title.startswith("Preview"), seconds=20)
    assert np.array_equal(shown_cells(session), stored, equal_nan=True)
    assert (regions(), len(canvas.layer(REGIONS).data)) == ([], 0)

    paint()
    desktop.click(dock.tools.quick.button)
    session.wait(dock.changes.isVisible)
    assert dock.models.value == 2
    assert "Validation AUC" in dock.changes.summary.text()
    learnt = stored_cells(study, name, 2)
    assert np.array_equal(shown_cells(session), learnt, equal_nan=True)
    session.click(dock.changes.difference)
    risen, fallen = canvas.overlay.cells
    assert risen - fallen == pytest.approx(learnt - stored, abs=1e-6, nan_ok=True)
    assert fallen[row, column] > 0

    export = session.dock("Export")
    assert not session.bench.navigator.sketchpad.isVisible()
    session.click(export.reviewed_only)
    session.click(export.export_button)
    session.wait(export.outcome.text)
    (exported,) = read_rows(study.path / "exports" / "patches-1" / "manifest.csv")
    assert (exported["slide_id"], int(exported["x"]), int(exported["y"])) == (
        name,
        column * PATCH,
        row * PATCH,
    )
    assert exported["label"] in ("normal", "tumor hard negative")


def test_a_polygon_is_stored_as_drawn_and_on_a_test_slide_teaches_nothing(session, study):
    session.open(study)
    dock = session.dock("Heatmaps")
    session.bench.show_slide("tumor_7")
    session.settle()
    before, pad = shown_cells(session), session.bench.navigator.sketchpad
    session.press("P")
    assert "teaches nothing" in dock.tools.status.text()
    session.choose(dock.tools.label, -1)
    session.click(pad, session.on_screen(200, 200))
    session.press("Esc")  # Gives up that polygon, and not the tool.
    corners = [(30, 30), (140, 30), (140, 100), (30, 140)]
    for corner in corners:
        session.click(pad, session.on_screen(*corner))
    session.press("Return")
    (region,) = study.review().regions("tumor_7")
    assert region.verdict == "artefact"
    assert shapely.hausdorff_distance(region.area, shapely.Polygon(corners)) < 1
    assert np.array_equal(shown_cells(session), before, equal_nan=True)
    assert (session.dock("Review").patches["source"] == "region").sum() >= 6


def test_a_lesion_is_listed_visited_and_rejected(session, study):
    session.open(study)
    dock, name = session.dock("Heatmaps"), session.bench.slide_id
    lesions, table = find_lesions(study.scores(name), study.settings.task), dock.lesions.table
    assert table.model().rowCount() == len(lesions) > 0
    assert float(table.model().index(0, 1).data()) == pytest.approx(lesions[0].area_mm2, rel=0.01)
    session.press("X")  # None is chosen.
    session.click_item(table, table.model().index(0, 0))
    assert session.bench.canvas.camera.centre == pytest.approx(lesions[0].outline.envelope.centroid.coords[0])
    assert len(session.bench.canvas.layer(LESION).data)
    session.press("X")
    (region,) = study.review().regions(name)
    assert region.label == 0
    assert region.area.equals(lesions[0].outline)
    assert table.model().index(0, 4).data() == "✕ rejected"
