import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from driving import LEFT
from qtpy.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QLabel
from scenes import PATCH, edit_rows, read_rows, write_rows

from napari_hcft.gui.canvas import HEATMAP, MARKER, PATCHES, TISSUE
from napari_hcft.gui.docks import DOCKS, frame_of
from napari_hcft.gui.layers import to_world
from napari_hcft.gui.pixel_size import PixelSizeBox
from napari_hcft.gui.settings_form import SettingsForm
from napari_hcft.metrics.scores import Heatmap
from napari_hcft.settings import Task
from napari_hcft.store.verdicts import VerdictLog
from napari_hcft.study_settings import Settings


def shown_cells(session):
    return session.bench.canvas.layer(HEATMAP).data


def stored_cells(study, slide, number, kind=None):
    scored = study.scores(slide, number)
    return scored.grid.raster(scored.scores.heatmap(1, kind))


def test_one_menu_entry_opens_every_dock_and_each_says_what_to_do(session):
    session.viewer.window.add_plugin_dock_widget("napari-hcft", "Open all docks")
    session.settle()
    assert list(session.viewer.window.dock_widgets) == [f"{name} (HC-FT)" for name in DOCKS]
    assert "Study dock" in session.dock("Rounds").hint.text()


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_every_dock_fits_beside_the_slide(session, finished, theme):
    session.viewer.theme = theme
    session.open(finished)
    for name in DOCKS:
        session.dock(name)
        assert (session.bench.window.width(), session.bench.window.height()) == (1440, 900)
        assert session.canvas_widget.width() > 550


def test_a_dropped_folder_opens_and_its_slides_filter_and_sort(session, study):
    edit_rows(study.path / "slides.csv", tumor_7={"label": "normal"})
    dock, data = session.dock("Study"), QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(study.path))])
    dock.dropEvent(
        QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, LEFT, Qt.KeyboardModifier.NoModifier)
    )
    session.wait(lambda: dock.table.shown)
    dock.search.setText("test")
    assert len(dock.table.shown) == 4
    session.click(dock.mistakes_first)
    assert dock.table.shown[0].cells[-1] == "wrong"
    session.click_item(dock.table, dock.table.model().index(0, 1))
    assert session.viewer.layers[0].name == dock.table.shown[0].id


def test_a_painted_mask_is_kept(session, study):
    session.open(study)
    editor, name = session.dock("Study").tissue, session.bench.slide_id
    session.click(editor.open_button)
    session.click(editor.erase_button)
    session.bench.canvas.layer(TISSUE).brush_size = 6
    session.click(session.canvas_widget, session.on_screen(4 * PATCH, 4 * PATCH))
    session.click(editor.keep_button)
    mask = study.tissue(name).mask
    assert (mask[16, 16], mask[8, 8]) == (False, True)
    assert session.bench.canvas.layer(TISSUE) is None


def test_heatmaps_show_the_stored_scores(session, finished):
    session.open(finished)
    dock, name = session.dock("Heatmaps"), session.bench.slide_id
    session.choose(dock.model, 1)
    for kind in Heatmap:
        session.choose(dock.kind, kind)
        assert np.array_equal(shown_cells(session), stored_cells(finished, name, 1, kind), equal_nan=True)
    session.click(dock.flip_button)
    cells = stored_cells(finished, name, 0)
    assert np.array_equal(shown_cells(session), cells, equal_nan=True)
    session.viewer.cursor.position = to_world(session.bench.canvas.slide, 2.9 * PATCH, 3.1 * PATCH)
    assert f"{cells[3, 2]:.3f}" in dock.readout.text()
    dock.threshold.setValue(50)
    assert np.array_equal(np.isnan(shown_cells(session)), ~(cells >= 0.5))
    session.click_item(dock.top_patches, dock.top_patches.index_of(0))
    scored = finished.scores(name, 0)
    assert session.bench.canvas.centre == pytest.approx(
        scored.grid.coords[scored.scores.heatmap(1).argmax()] + PATCH / 2
    )


def test_a_slide_never_seen_is_scored_live_from_a_model_file(session, finished, cohort, tmp_path):
    dock = session.dock("Heatmaps")
    pieces = []
    dock.source.worker.message.connect(pieces.append)
    session.viewer.open(
        shutil.copy(cohort / "slides" / "tumor_7.tif", tmp_path / "new.tif"), plugin="napari-hcft"
    )
    session.viewer.scene.camera.center = to_world(session.bench.canvas.slide, 250, 250)
    dock.use_model_file(finished.round(1).model)
    session.wait(lambda: dock.source.result and dock.source.result.whole)
    assert pieces[0].grid.coords.tolist() == [[6 * PATCH, 6 * PATCH]]  # Where the user was looking.
    assert shown_cells(session) == pytest.approx(stored_cells(finished, "tumor_7", 1), abs=0.02, nan_ok=True)


def test_the_slide_the_map_and_the_gallery_lead_to_each_other(session, study):
    session.open(study)
    dock = session.dock("Review")
    assert dock.shown["doubt"].is_monotonic_decreasing
    session.press("Right")
    patch = dock.shown.iloc[1]
    assert session.bench.canvas.centre == pytest.approx((patch.x + PATCH / 2, patch.y + PATCH / 2))
    here = dock.patches[dock.patches["slide"] == patch.slide]
    assert len(session.bench.canvas.layer(PATCHES).data) == 4 * len(here)
    session.viewer.reset_view()
    other = here.iloc[-1]
    session.click(session.canvas_widget, session.on_screen(other.x + 9, other.y + 9))
    assert dock.shown.iloc[dock.gallery.current][["x", "y"]].tolist() == [other.x, other.y]
    assert session.bench.canvas.layer(MARKER).visible

    dock.browser.patch_set.select(None)
    dock.browser.slide.select(None)
    session.click(dock.browser.tabs, dock.browser.tabs.tabRect(2).center())
    plot = dock.browser.map
    half, bottom = plot.width() // 2, plot.height() - 1
    QTest.mousePress(plot, LEFT, pos=QPoint(1, 1))
    for corner in ((half, 1), (half, bottom), (1, bottom)):
        QTest.mouseMove(plot, QPoint(*corner))
    QTest.mouseRelease(plot, LEFT, pos=QPoint(1, bottom))
    assert 0 < len(dock.shown) == (plot.positions()[:, 0] < half).sum() < len(dock.patches)


def test_similar_patches_can_be_labelled_and_contradictions_are_pointed_out(session, study):
    session.open(study)
    dock = session.dock("Review")
    session.choose(dock.browser.patch_set, "hard-negative")
    session.press("G")
    assert dock.back_button.isVisible()
    assert set(dock.shown["split"]) == {"train", "val", "test"}
    session.press("2")
    session.press("Left")
    assert "contradicts" in dock.caption.explanation.text()
    assert study.review().patches["contradicts"].sum() == 1


def test_users_text_is_never_markup(session, study):
    edit_rows(study.path / "slides.csv", normal_0={"slide_id": "<h1>big"})
    session.open(study)
    dock = session.dock("Study")
    assert "&lt;h1&gt;" in dock.table.model().data(
        dock.table.model().index(0, 1), Qt.ItemDataRole.ToolTipRole
    )
    session.bench.show_slide("<h1>big")
    session.settle()
    labels = [label for label in session.bench.window.findChildren(QLabel) if "<h1>" in label.text()]
    assert all(label.textFormat() == Qt.TextFormat.PlainText for label in labels)


def test_a_round_made_by_another_process_appears(session, study):
    session.open(study)
    rounds = session.dock("Rounds")
    study.run(2, review=True)
    session.wait(rounds.review_button.isVisible)
    assert session.dock("Review").round.value == 2


def test_cancelling_killing_and_closing_lose_nothing(session, study):
    study.configure(tuning={"max_epochs": 5000, "patience": 5000})
    session.open(study)
    review = session.dock("Review")
    session.press("J")
    rounds = session.dock("Rounds")
    session.click(rounds.stop_for_review)

    def start():
        session.click(rounds.start_button)
        session.wait(lambda: "fine-tuning" in rounds.meter.title.text())
        return psutil.Process(session.bench.rounds.job.pid)

    start()
    session.click(rounds.cancel_button)
    session.wait(rounds.start_button.isVisible)
    assert not rounds.problem.text()
    os.kill(start().pid, signal.SIGTERM)
    session.wait(lambda: "stopped from outside" in rounds.problem.text() and rounds.start_button.isVisible())
    worker = start()
    frame_of(rounds).destroyOnClose()
    session.viewer.layers.clear()
    session.dock("Review").gallery.go_to(0)
    session.press("Right")
    assert session.viewer.layers[0].name == review.shown.iloc[1].slide
    assert worker.is_running()
    QTest.keyClick(review.gallery, Qt.Key.Key_U)
    session.close()
    session.qtbot.waitUntil(lambda: not worker.is_running() and len(study.review(1).actions) == 2)
    assert len(study.status().rounds) == 2


def test_a_comparison_and_a_report_from_the_docks(session, study, tmp_path):
    session.open(study)
    dock = session.dock("Compare")
    for box in (dock.heads.boxes["mean"], dock.heads.boxes["abmil"], dock.methods.boxes["frozen"]):
        session.click(box)
    session.click(dock.start_button)
    session.wait(dock.table.isVisible)
    assert [dock.table.item(line, 0).text() for line in range(2)] == ["mean", "abmil"]
    assert dock.table.horizontalHeaderItem(1).text() == "Accuracy"
    export = session.dock("Export")
    session.choose(export.format, "report")
    session.click(export.export_button)
    session.wait(export.outcome.text)
    assert (study.path / "exports" / "report-1" / "report.html").exists()


def test_a_slide_that_the_user_opened_is_never_refilled_and_takes_its_heatmap_with_it(
    session, finished, cohort
):
    session.open(finished)
    (own,) = session.viewer.open(cohort / "slides" / "tumor_6.tif", plugin="napari-hcft")
    session.settle()
    assert np.array_equal(shown_cells(session), stored_cells(finished, "tumor_6", None), equal_nan=True)
    session.bench.show_slide("normal_0")
    session.settle()
    assert (own.name, own.visible) == ("tumor_6", False)
    assert not session.bench.canvas.layer(HEATMAP).editable
    session.viewer.layers.remove("normal_0")
    assert np.isnan(shown_cells(session)).all()


VIEWER_SCRIPT = """
import sys
from pathlib import Path
import napari
from qtpy.QtTest import QTest
from napari_hcft.gui.docks import DOCKS, open_dock, open_docks

bench = open_docks(napari.Viewer())
bench.open_study(Path(sys.argv[1]))
for name in [*DOCKS, "Rounds"]:
    open_dock(bench, name).raise_()
    QTest.qWait(300)
rounds = bench.viewer.window.dock_widgets["Rounds (HC-FT)"]
rounds.start_button.click()
while not rounds.review_button.isVisible():
    QTest.qWait(50)
print("torch" in sys.modules)
bench.viewer.close()
"""


def test_the_viewer_never_imports_torch(qapp, study):
    command = [sys.executable, "-c", VIEWER_SCRIPT, study.path]
    assert (
        subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout.strip()
        == "False"
    )


def test_a_quick_round_from_review_leads_to_its_heatmaps(session, study):
    session.open(study)
    review = session.dock("Review")
    session.press("1")
    session.click(review.quick.button)
    session.wait(review.quick.result.isVisible)
    assert len(study.round(2).read_record().tuning.verdicts) == 1
    session.click(review.quick.result)
    assert session.dock("Heatmaps").model.currentText().startswith("Round 2, quick")
    assert np.array_equal(
        shown_cells(session), stored_cells(study, session.bench.slide_id, 2), equal_nan=True
    )
    assert "2 quick" in session.dock("Rounds").results.item(2, 0).text()


def test_the_rounds_dock_passes_on_its_scheduler(session, study):
    session.open(study)
    rounds = session.dock("Rounds")
    rounds.machines.scheduler.setText("nonsense://")
    session.click(rounds.start_button)
    session.wait(lambda: "nonsense://: no dask scheduler" in rounds.problem.text())
    assert study.status().unfinished_round is None


def test_an_order_of_classes_that_is_not_obvious_must_be_chosen(session, own_cohort):
    write_rows(
        own_cohort / "labels.csv",
        [
            r | {"label": {"normal": "low", "tumor": "high"}[r["label"]]}
            for r in read_rows(own_cohort / "labels.csv")
        ],
    )
    dock = session.dock("Study")
    session.click(dock.new_button)
    session.type(dock.form.slides.line, own_cohort / "slides")
    session.type(dock.form.labels.line, own_cohort / "labels.csv")
    session.wait(lambda: "Say what the classes are" in dock.form.report.toPlainText())
    assert not dock.form.create_button.isEnabled()
    session.choose(dock.form.kind, ("subtypes", False))
    session.wait(dock.form.create_button.isEnabled)


def test_a_table_that_was_mended_is_checked_again_and_a_wrong_encoder_is_refused(session, own_cohort):
    edit_rows(own_cohort / "labels.csv", tumor_0={"slide_id": "tumour_0"})
    dock = session.dock("Study")
    session.click(dock.new_button)
    form = dock.form
    session.type(form.slides.line, own_cohort / "slides")
    session.type(form.labels.line, own_cohort / "labels.csv")
    session.wait(lambda: "no slide 'tumour_0'" in form.report.toPlainText())
    edit_rows(own_cohort / "labels.csv", tumour_0={"slide_id": "tumor_0"})
    session.click(form.check_button)
    session.wait(lambda: "16 slides" in form.report.toPlainText())
    form.settings.sections["encoder"].update(name="ResNet-18")
    session.wait(lambda: "Did you mean 'resnet18'" in form.report.toPlainText())
    assert not form.create_button.isEnabled()


def test_after_an_undo_the_next_verdict_corrects_that_patch(session, study):
    session.open(study)
    dock = session.dock("Review")
    for keys in ("K", "U", "U", "Ctrl+Z", "J", "U", "Ctrl+Z", "Ctrl+Shift+Z", "K"):
        session.press(keys)
    assert dock.shown["verdict"].tolist()[:6] == ["accept", "unsure", "artefact", "unsure", "accept", ""]


def test_a_click_finds_a_judged_patch_on_a_slide_that_the_model_passed_over(session, study):
    review = study.review()
    review.judge(review.patch_at("tumor_7", 3 * PATCH, 3 * PATCH), "unsure")
    session.open(study)
    dock = session.dock("Review")
    session.bench.show_slide("tumor_7")
    session.wait(lambda: session.bench.slide_id == "tumor_7")
    session.click(session.canvas_widget, session.on_screen(3.5 * PATCH, 3.5 * PATCH))
    assert dock.shown.iloc[dock.gallery.current][["slide", "x"]].tolist() == ["tumor_7", 3 * PATCH]


def test_undoing_a_verdict_that_was_never_saved_withdraws_no_other(session, study, monkeypatch):
    session.open(study)
    dock = session.dock("Review")
    session.press("K")
    with monkeypatch.context() as patched:
        patched.setattr(VerdictLog, "append", lambda *_: study.path.rmdir())
        session.press("U")
    assert dock.problem.text()
    session.press("Ctrl+Z")
    assert dock.shown["verdict"].tolist()[:2] == ["accept", ""]


def test_a_card_counts_and_names_the_patches_that_it_opens(session, study):
    session.open(study)
    dock = session.dock("Review")
    cards = dock.browser.cards
    session.click_item(cards, cards.model().index(0))
    assert (cards.cards[0].size, cards.cards[0].title) == (len(dock.shown), "tumor")
    session.press("Shift+J")
    assert cards.cards[0].title == "dropped"


def test_a_round_can_be_run_from_the_viewers_own_process(qapp, study):
    script = (
        "import sys, napari, napari_hcft; napari.Viewer().screenshot(); napari_hcft.Study(sys.argv[1]).run(2)"
    )
    subprocess.run([sys.executable, "-c", script, study.path], check=True, timeout=300)
    assert study.round(2).finished


def test_typed_numbers_arrive_whole(qtbot):
    form = SettingsForm({"patches": "", "head": ""})
    qtbot.addWidget(form)
    for field, typed in (
        (form.sections["patches"]["size"], "64"),
        (form.sections["head"]["max_patches"], "10000"),
    ):
        field.native.selectAll()
        QTest.keyClicks(field.native, typed)
    QTest.keyClicks(form.sections["head"]["learning_rate"].native, "0,002")
    settings = Settings(task=Task(classes=("normal", "tumor")), **form.values())
    assert settings.head.learning_rate == 0.002
    assert (settings.patches.size, settings.head.max_patches) == (64, 10_000)


def test_the_marker_never_frames_another_patch_than_the_one_to_be_judged(session, finished):
    session.open(finished)
    dock, canvas = session.dock("Review"), session.bench.canvas
    cards = dock.browser.cards
    session.press("Right")
    session.click_item(cards, cards.model().index(1))
    patch = dock.shown.iloc[0]
    assert session.bench.slide_id == patch.slide
    corners = canvas.layer(MARKER).data[:, 0]
    assert corners.mean(axis=0) == pytest.approx((patch.y + PATCH / 2, patch.x + PATCH / 2), abs=1)
    session.click(dock.follow)
    session.click_item(cards, cards.model().index(0))
    assert not len(canvas.layer(MARKER).data)


@pytest.mark.parametrize("typed", ["0,25", "0.25"])
def test_a_pixel_size_takes_either_decimal_mark(qtbot, typed):
    box = PixelSizeBox(value=0.5, suffix=" µm")
    qtbot.addWidget(box)
    box.selectAll()
    QTest.keyClicks(box, typed)
    assert box.value() == 0.25


def test_leaving_a_search_returns_to_its_patch(session, finished):
    session.open(finished)
    dock = session.dock("Review")
    for keys in ("Right", "Right", "G", "Right", "G", "Esc", "Esc"):
        session.press(keys)
    assert (dock.gallery.current, session.bench.slide_id) == (2, dock.shown["slide"].iloc[2])


def test_an_export_tells_what_it_left_out(session, study):
    study.round().scores("tumor_0").unlink()
    session.open(study)
    export = session.dock("Export")
    session.choose(export.format, "heatmaps")
    session.click(export.export_button)
    session.wait(export.outcome.text)
    assert "no heatmap: tumor_0." in export.problem.text()
