import shutil

import numpy as np
import pytest
from driving import LEFT, shown_cells, stored_cells
from qtpy.QtCore import QPoint
from qtpy.QtTest import QTest
from scenes import PATCH

from napari_hcft.gui.canvas import MARKER, PATCHES
from napari_hcft.gui.review.browser import Tab
from napari_hcft.store.verdicts import VerdictLog


def review_dock(session, study, tab=Tab.SUGGESTED):
    session.open(study)
    dock = session.dock("Review")
    session.click(dock.browser.tabs, dock.browser.tabs.tabRect(tab).center())
    return dock


def judged_places(study):
    return study.review().patches.query("source != 'model'")[["slide", "x", "y"]].to_numpy().tolist()


def marked_place(session):
    """From the lines that are drawn."""
    top, left = session.bench.canvas.layer(MARKER).data[:, 0].min(axis=0) + 0.5
    return [session.bench.slide_id, round(left), round(top)]


def test_what_is_marked_is_what_is_judged_with_a_real_mouse_and_keyboard(desktop, session, study):
    dock, camera = review_dock(session, study), session.bench.canvas.camera
    assert camera.scale * PATCH > 200
    expected = [marked_place(session)]
    desktop.click(session.canvas_widget, button=desktop.WHEEL_DOWN)
    session.wait(lambda: camera.scale * PATCH < 200, seconds=20)
    scale = camera.scale
    desktop.press("u")
    session.wait(lambda: dock.gallery.current == 1, seconds=20)
    assert camera.scale == pytest.approx(scale)
    assert camera.centre == pytest.approx(np.add(marked_place(session)[1:], PATCH / 2))
    assert dock.gallery.progress_text.text().startswith("1 of ")

    slide, x, y = marked_place(session)
    desktop.click(session.canvas_widget, session.on_screen(x + 1.5 * PATCH, y + 0.5 * PATCH))
    session.wait(dock.back_button.isVisible, seconds=20)
    expected.append([slide, x + PATCH, y])
    field = camera.field
    desktop.press("1")
    session.wait(lambda: "2 reviewed" in dock.judging.tally.text(), seconds=20)
    assert (marked_place(session), camera.field) == (expected[1], field)
    assert sorted(judged_places(study)) == sorted(expected)
    desktop.press("ctrl+z")
    session.wait(lambda: "1 reviewed" in dock.judging.tally.text(), seconds=20)
    assert judged_places(study) == expected[:1]


def test_a_top_patch_of_the_heatmap_is_the_one_that_review_judges(session, study):
    session.open(study)
    heatmaps = session.dock("Heatmaps")
    heatmaps.lists.setCurrentWidget(heatmaps.top_patches)
    session.click_item(heatmaps.top_patches, heatmaps.top_patches.index_of(2))
    place = marked_place(session)
    session.press("U")  # Review is not in front.
    session.dock("Review")
    session.press("1")
    assert judged_places(study) == [place] == [marked_place(session)]
    session.press("Esc")
    session.press("Alt+Right")  # Away from the patch, to another slide.
    session.press("U")
    assert judged_places(study) == [place]


def test_a_patch_that_cannot_be_seen_cannot_be_judged(session, study, cohort, tmp_path):
    study.update(slides=shutil.copytree(cohort / "slides", tmp_path / "slides"))
    session.open(study)
    shutil.rmtree(tmp_path / "slides")
    dock = session.dock("Review")
    session.press("U")
    assert "cannot be read" in dock.problem.text()
    assert judged_places(study) == []


def test_more_are_suggested_once_all_have_a_verdict(session, study):
    dock = review_dock(session, study)
    first = dock.gallery.length
    session.press("Shift+U", answer="No")
    assert judged_places(study) == []
    session.press("Shift+U", answer="Yes")
    session.wait(lambda: dock.gallery.length > first, seconds=20)
    assert dock.gallery.current == first == len(judged_places(study))


def test_the_slide_the_map_and_the_gallery_lead_to_each_other(session, study):
    dock = review_dock(session, study, Tab.PATCHES)
    assert dock.gallery.patches["doubt"].is_monotonic_decreasing
    session.press("Right")
    patch = dock.gallery.patches.iloc[1]
    assert marked_place(session) == [patch.slide, patch.x, patch.y]
    assert session.bench.canvas.layer(PATCHES) is None
    session.click(dock.on_slide.outline_all)
    assert len(session.bench.canvas.layer(PATCHES).data) == 4 * (dock.patches["slide"] == patch.slide).sum()
    count = dock.gallery.length
    session.press("K")
    session.click(dock.browser.unreviewed_only)
    assert dock.gallery.length == count - 1
    session.click(dock.browser.unreviewed_only)

    dock.browser.slide.select(None)
    session.click(dock.browser.tabs, dock.browser.tabs.tabRect(Tab.MAP).center())
    plot = dock.browser.map
    half, bottom = plot.width() // 2, plot.height() - 1
    QTest.mousePress(plot, LEFT, pos=QPoint(1, 1))
    for corner in ((half, 1), (half, bottom), (1, bottom)):
        QTest.mouseMove(plot, QPoint(*corner))
    QTest.mouseRelease(plot, LEFT, pos=QPoint(1, bottom))
    assert 0 < dock.gallery.length == (plot.positions()[:, 0] < half).sum() < len(dock.patches)


def test_similar_patches_can_be_labelled_and_contradictions_are_pointed_out(session, study):
    dock = review_dock(session, study, Tab.PATCHES)
    session.choose(dock.browser.patch_set, "hard-negative")
    session.press("G")
    assert dock.back_button.isVisible()
    assert set(dock.gallery.patches["split"]) == {"train", "val", "test"}
    session.press("2")
    session.press("Left")
    assert "contradicts" in dock.caption.explanation.text()
    assert study.review().patches["contradicts"].sum() == 1


def test_leaving_a_search_returns_to_its_patch(session, finished):
    dock = review_dock(session, finished)
    for keys in ("Right", "Right", "G", "Right", "G", "Esc", "Esc"):
        session.press(keys)
    assert (dock.gallery.current, session.bench.slide_id) == (2, dock.gallery.patches["slide"].iloc[2])


def test_after_an_undo_the_next_verdict_corrects_that_patch(session, study):
    dock = review_dock(session, study, Tab.PATCHES)
    for keys in ("K", "U", "U", "Ctrl+Z", "J", "U", "Ctrl+Z", "Ctrl+Shift+Z", "K"):
        session.press(keys)
    verdicts = dock.gallery.patches["verdict"].tolist()
    assert verdicts[:6] == ["accept", "unsure", "artefact", "unsure", "accept", ""]


def test_undoing_a_verdict_that_was_never_saved_withdraws_no_other(session, study, monkeypatch):
    dock = review_dock(session, study, Tab.PATCHES)
    session.press("K")
    with monkeypatch.context() as patched:
        patched.setattr(VerdictLog, "append", lambda *_: study.path.rmdir())
        session.press("U")
    assert dock.problem.text()
    session.press("Ctrl+Z")
    assert dock.gallery.patches["verdict"].tolist()[:2] == ["accept", ""]


def test_a_card_counts_and_names_the_patches_that_it_opens(session, study):
    dock = review_dock(session, study, Tab.CLUSTERS)
    cards = dock.browser.cards
    last = cards.model().index(len(cards.cards) - 1)
    assert cards.viewport().rect().contains(cards.visualRect(last))
    session.click_item(cards, cards.model().index(0))
    assert (cards.cards[0].size, cards.cards[0].title) == (dock.gallery.length, "tumor")
    assert marked_place(session) == dock.gallery.patches[["slide", "x", "y"]].iloc[0].tolist()
    session.press("Shift+J")
    session.press("Esc")
    assert cards.isVisible()
    assert cards.cards[0].title == "dropped"
    assert not len(session.bench.canvas.layer(MARKER).data)


def test_a_quick_round_takes_the_settings_typed_in_rounds_and_leads_to_its_heatmaps(session, study):
    session.open(study)
    session.type(session.dock("Rounds").form.fields["tuning.batch_size"].native, 16)
    review = session.dock("Review")
    session.press("1")
    session.click(review.quick.button)
    session.wait(review.result_button.isVisible)
    record = study.status().rounds[2].record
    assert (len(record.tuning.verdicts), record.plan.settings.tuning.batch_size) == (1, 16)
    session.click(review.result_button)
    assert session.dock("Heatmaps").models.choice.currentText().startswith("Round 2, quick")
    assert np.array_equal(
        shown_cells(session), stored_cells(study, session.bench.slide_id, 2), equal_nan=True
    )
    assert "2 quick" in session.dock("Rounds").results.item(2, 0).text()
