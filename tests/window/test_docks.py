import os
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
from driving import LEFT, shown_cells
from qtpy.QtCore import QMimeData, QPointF, Qt, QUrl
from qtpy.QtGui import QDropEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QLabel
from scenes import PATCH, edit_rows, make_cohort, read_rows, write_rows

from napari_hcft.gui.canvas import TISSUE
from napari_hcft.gui.docks import DOCKS, frame_of
from napari_hcft.gui.pixel_size import PixelSizeBox
from napari_hcft.gui.settings_form import SettingsForm
from napari_hcft.settings import HeadSettings, PatchSettings, Task
from napari_hcft.study_settings import Settings


def test_one_menu_entry_opens_every_dock_and_each_says_what_to_do(session):
    session.viewer.window.add_plugin_dock_widget("napari-hcft", "Open all docks")
    session.settle()
    assert list(session.viewer.window.dock_widgets) == [f"{name} (HC-FT)" for name in DOCKS]
    assert "Study dock" in session.dock("Rounds").hint.text()


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_every_dock_fits_beside_the_slide(session, finished, theme):
    session.viewer.theme = theme
    session.open(finished)
    session.click(session.bench.navigator.layers_button)
    for name in DOCKS:
        session.dock(name)
        assert (session.bench.window.width(), session.bench.window.height()) == (1440, 900)
        assert session.canvas_widget.width() > 0.65 * 1440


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
    session.click(editor.save_button)
    mask = study.tissue(name).mask
    assert (mask[16, 16], mask[8, 8]) == (False, True)
    assert session.bench.canvas.layer(TISSUE) is None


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
    assert session.viewer.layers[0].name == review.gallery.patches.iloc[1].slide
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
    session.wait(lambda: dock.forecast.text().startswith("6 runs. Roughly"))
    dock.seeds.setValue(1)
    session.click(dock.start_button)
    session.wait(dock.table.isVisible)
    assert {dock.table.item(line, 0).text() for line in range(2)} == {"mean", "abmil"}
    assert dock.table.horizontalHeaderItem(1).text() == "Val AUC"
    assert dock.table.item(0, 1).text() >= dock.table.item(1, 1).text()
    export = session.dock("Export")
    session.choose(export.format, "report")
    session.click(export.export_button)
    session.wait(export.outcome.text)
    assert (study.path / "exports" / "report-1" / "report.html").exists()


def test_validating_elsewhere_and_seeing_unfamiliar_tissue(session, study, tmp_path):
    other = make_cohort(tmp_path / "other", seed=1)
    write_rows(
        other / "labels.csv", [row | {"patient_id": ""} for row in read_rows(other / "labels.csv")[:4]]
    )
    session.open(study)
    heatmaps = session.dock("Heatmaps")
    session.wait(lambda: session.bench.canvas.overlay)
    assert not heatmaps.unfamiliar.isVisible()
    session.choose(heatmaps.controls.shown_class, "unfamiliar tissue")
    session.wait(lambda: session.bench.canvas.overlay.title == "Unfamiliar tissue")
    assert np.nanmedian(shown_cells(session)) < 0.5
    dock = session.dock("Compare")
    session.click(dock.validation_section.toggleButton())
    session.wait(dock.validation.start_button.isVisible)
    session.type(dock.validation.slides.line, other / "slides")
    session.type(dock.validation.labels.line, other / "labels.csv")
    session.click(dock.validation.start_button)
    session.wait(dock.validation.outcome.text)
    assert dock.validation.outcome.text().startswith("4 slides: accuracy")
    assert (study.path / "exports/validation-1/results.json").exists()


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


def test_the_rounds_dock_passes_on_its_scheduler(session, study):
    session.open(study)
    rounds = session.dock("Rounds")
    rounds.machines.scheduler.setText("nonsense://")
    session.click(rounds.start_button)
    session.wait(lambda: "nonsense://: no dask scheduler" in rounds.problem.text())
    assert study.status().unfinished_round is None


def test_columns_and_an_order_of_classes_that_are_not_obvious_must_be_chosen(session, own_cohort):
    grades = {"normal": "low", "tumor": "high"}
    rows = [
        {"Scan": r["slide_id"], "Befund": grades[r["label"]]} for r in read_rows(own_cohort / "labels.csv")
    ]
    write_rows(own_cohort / "labels.csv", rows)
    dock = session.dock("Study")
    session.click(dock.new_button)
    session.type(dock.form.slides.line, own_cohort / "slides")
    session.type(dock.form.labels.line, own_cohort / "labels.csv")
    session.wait(lambda: "Choose the table's columns" in dock.form.report.toPlainText(), seconds=20)
    assert dock.form.columns.table.item(1, 1).text() == "high"
    session.choose(dock.form.columns.choices["slide"], "Scan")
    session.choose(dock.form.columns.choices["label"], "Befund")
    session.wait(lambda: "Say what the classes are" in dock.form.report.toPlainText(), seconds=20)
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
    session.type(form.options.encoder, "ResNet-18")
    session.wait(lambda: "Did you mean 'resnet18'" in form.report.toPlainText())
    assert not form.create_button.isEnabled()


def test_a_round_can_be_run_from_the_viewers_own_process(qapp, study):
    script = (
        "import sys, napari, napari_hcft; napari.Viewer().screenshot(); napari_hcft.Study(sys.argv[1]).run(2)"
    )
    subprocess.run([sys.executable, "-c", script, study.path], check=True, timeout=300)
    assert len(study.status().rounds) == 3


def test_typed_numbers_arrive_whole(qtbot):
    form = SettingsForm({"patches": "", "head": ""})
    form.show_section("patches", PatchSettings())
    form.show_section("head", HeadSettings())
    qtbot.addWidget(form)
    for field, typed in (
        (form.fields["patches.size"], "64"),
        (form.fields["head.max_patches"], "10000"),
    ):
        field.native.selectAll()
        QTest.keyClicks(field.native, typed)
    QTest.keyClicks(form.fields["head.learning_rate"].native, "0,002")
    settings = Settings(task=Task(classes=("normal", "tumor")), **form.changes())
    assert settings.head.learning_rate == 0.002
    assert (settings.patches.size, settings.head.max_patches) == (64, 10_000)


@pytest.mark.parametrize("typed", ["0,25", "0.25"])
def test_a_pixel_size_takes_either_decimal_mark(qtbot, typed):
    box = PixelSizeBox(value=0.5, suffix=" µm")
    qtbot.addWidget(box)
    box.selectAll()
    QTest.keyClicks(box, typed)
    assert box.value() == 0.25


def test_each_method_brings_its_own_settings(session, finished):
    session.open(finished)
    rounds = session.dock("Rounds")
    rounds.form.fields["tuning.batch_size"].value = 16
    rounds.form.fields["selection.clusters"].value = 7
    rounds.form.fields["selection.method"].value = "wsi-ft"
    assert "selection.clusters" not in rounds.form.fields
    typed = finished.settings.changed(session.bench.unsaved_settings)
    assert (typed.selection.method, typed.tuning.batch_size) == ("wsi-ft", 16)
    rounds.form.fields["selection.method"].value = "hcft"
    assert finished.settings.changed(session.bench.unsaved_settings).selection == finished.settings.selection


def test_an_export_counts_its_patches_and_passes_on_its_warnings(session, study):
    study.configure(head={"max_epochs": 13})
    session.open(study)
    export = session.dock("Export")
    patches = study.review().patches.query("label >= 0")
    assert export.count.text() == f"{len(patches)} patches"
    assert f"tumor: {(patches['label'] == 1).sum()}" in export.by_label.text().splitlines()
    session.choose(export.format, "lesions")
    session.click(export.export_button)
    session.wait(export.outcome.text)
    assert "outdated" in export.problem.text()
    assert (study.path / "exports" / "lesions-1" / "lesions.csv").exists()
