import numpy as np
import tifffile
from PIL import Image
from scenes import PATCH, read_rows

from napari_hcft import Study
from napari_hcft.gui.review.browser import Tab
from napari_hcft.workflow.review.labelling import PLACE


def test_from_a_new_study_to_exported_verdicts(session, cohort, weights, tmp_path):
    study_dock = session.dock("Study")
    session.click(study_dock.new_button)
    form = study_dock.form
    session.choose(form.options.magnification, 1)
    form.options.settings.fields["patches.size"].value = PATCH
    session.type(form.options.encoder, "resnet18")
    form.options.weights.set_path(weights)
    session.type(form.slides.line, cohort / "slides")
    session.type(form.labels.line, cohort / "labels.csv")
    session.type(form.folder.line, tmp_path / "study")
    session.wait(lambda: "tumor: 4 train, 2 val, 2 test" in form.report.toPlainText())
    session.click(form.create_button)
    session.wait(lambda: len(study_dock.table.shown) == 16)

    rounds = session.dock("Rounds")
    rounds.form.fields["head.max_epochs"].value = 12
    rounds.form.fields["tuning.max_epochs"].value = 2
    assert rounds.last_round.value() == 1
    session.wait(lambda: "of disk" in rounds.forecast.text())
    session.click(rounds.start_button)
    session.wait(rounds.review_button.isVisible)
    assert rounds.results.rowCount() == 1
    session.click(rounds.review_button)

    review = session.dock("Review")
    session.click(review.browser.tabs, review.browser.tabs.tabRect(Tab.CLUSTERS).center())
    cards = review.browser.cards
    assert cards.cards[0].title == "tumor"
    session.click_item(cards, cards.model().index(0))
    members = review.gallery.patches[PLACE]
    before = review.gallery.patches["label"].tolist()
    session.press("Shift+J")
    assert set(review.gallery.patches["set"]) == {"artefact"}
    session.press("Ctrl+Z")
    assert review.gallery.patches["label"].tolist() == before
    session.press("Ctrl+A")
    session.press("1")
    session.click_item(review.gallery, review.gallery.index_of(1))
    looked_at = review.gallery.patches.iloc[1]
    assert session.bench.slide_id == looked_at.slide
    session.press("2")
    assert all(layer.mode == "pan_zoom" for layer in session.viewer.layers)  # Digits are napari's keys too.
    training = review.patches.query("split == 'train'")["label"]

    rounds = session.dock("Rounds")
    assert rounds.start_button.text() == "Go on with round 1"
    session.click(rounds.start_button)
    session.wait(lambda: rounds.results.rowCount() == 2 and not session.bench.rounds.job)
    tuning = Study(tmp_path / "study").round(1).read_record().tuning
    assert len(tuning.verdicts) == 2
    assert list(tuning.patches.values()) == [(training == label).sum() for label in range(3)]
    assert len(rounds.curves["Fine-tuning the encoder"].validation.xData) == 2

    export = session.dock("Export")
    session.type(export.folder.line, tmp_path / "out")
    session.click(export.export_button)
    session.wait(lambda: "Exported" in export.outcome.text())
    manifest = {
        (r["slide_id"], int(r["x"]), int(r["y"])): r for r in read_rows(tmp_path / "out" / "manifest.csv")
    }
    for slide, x, y in members.itertuples(index=False):
        row = manifest[slide, x, y]
        if (slide, x, y) == tuple(looked_at[PLACE]):
            assert (row["label"], row["source"]) == ("tumor", "person")
        else:
            hard = row["model_label"].startswith("tumor")
            assert (row["label"], row["source"]) == ("tumor hard negative" if hard else "normal", "bulk")
        whole = tifffile.imread(cohort / "slides" / f"{slide}.tif")
        assert np.array_equal(Image.open(tmp_path / "out" / row["file"]), whole[y : y + PATCH, x : x + PATCH])
