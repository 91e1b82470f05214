"""A study that version 0.3.0 wrote opens whole, predicts the same, and goes on. See `format_1/make.py`."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from scenes import edit_rows

from napari_hcft import Study, load_model
from napari_hcft.store import migration

COLUMNS = ["slide", "x", "y", "label", "source", "verdict"]


@pytest.fixture
def old(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "format_1" / "study.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "study"


def assert_whole(path):
    study, expected = Study(path), json.loads((path / "expected.json").read_text())
    status = study.status()
    kinds = [(made.record.plan.kind, made.record.plan.selected_in, made.outdated) for made in status.rounds]
    assert kinds == [("frozen", None, []), ("full", 1, []), ("quick", 1, [])]
    assert (status.best_round, status.awaiting_review, status.notes) == (expected["best_round"], True, [])
    assert (status.new_verdicts, study.snapshot().painted) == (0, {"normal_1"})
    rounds = study.evaluate(all_rounds=True).rounds
    assert [made.test.loss for made in rounds] == pytest.approx(expected["test_loss"])
    assert [made.test.patch_auc for made in rounds] == pytest.approx(expected["patch_auc"])
    for number, patches in expected["patches"].items():
        assert sorted(study.review(int(number)).patches[COLUMNS].to_numpy().tolist()) == sorted(patches)


def test_it_opens_whole_and_only_its_settings_file_is_rewritten(old):
    with (old / "study.toml").open("a") as file:
        file.write("# Chosen with Ada.\n")
    before = {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}
    assert_whole(old)
    changed = {path.name for path, content in before.items() if path.read_bytes() != content}
    assert changed == {"study.toml", "sources.json"}
    text = (old / "study.toml").read_text()
    assert "format = 2" in text
    assert "# Chosen with Ada." in text
    assert "one_cycle" not in text
    assert Study(old).settings.recipe == "default"


@pytest.mark.parametrize("step", ["write_json", "write_config"])
def test_a_migration_that_is_cut_short_loses_nothing(old, step, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched:
        patched.setattr(migration, step, die)
        with pytest.raises(KeyboardInterrupt):
            Study(old)
    assert "format = 1" in (old / "study.toml").read_text()
    assert_whole(old)


def test_a_study_that_cannot_be_written_to_is_read_as_it_is(old, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr("napari_hcft.files.rename", refuse)
    assert_whole(old)
    assert "format = 1" in (old / "study.toml").read_text()


def test_its_models_predict_the_same(old):
    expected = json.loads((old / "expected.json").read_text())
    for number in range(3):
        model = load_model(old / f"rounds/{number}/model.safetensors")
        (prediction,) = model.predict(old / "cohort/slides/tumor_7.tif")
        # The tolerance is for processors that encode in bfloat16.
        assert prediction.probability["tumor"] == pytest.approx(expected["probability"][number], abs=0.02)
        assert prediction.scores.heatmap(1) == pytest.approx(expected["heatmap"][number], abs=0.05)


def test_it_goes_on_to_further_rounds(old):
    study = Study(old)
    study.run()
    review = study.review()
    review.judge(review.patch_at("tumor_3", 100, 100), "relabel", "tumor")
    status = study.run(quick=True)
    assert [(made.record.plan.kind, made.outdated) for made in status.rounds[3:]] == [
        ("full", []),
        ("quick", []),
    ]
    assert [len(made.record.tuning.verdicts) for made in status.rounds[3:]] == [4, 5]


def test_its_verdicts_and_masks_follow_content(old):
    shutil.copy(old / "cohort/slides/tumor_7.tif", old / "cohort/slides/tumor_0.tif")
    study = Study(old)
    edit_rows(old / "slides.csv", tumor_1={"slide_id": "renamed"}, normal_1={"slide_id": "masked"})
    review = study.review()
    assert set(review.patches.query("source == 'person'")["slide"]) == {"renamed", "normal_0"}
    assert review.set_aside == study.status().set_aside == 1
    assert study.snapshot().painted == {"masked"}


def test_a_round_whose_parent_was_made_again_is_outdated(old):
    record = old / "rounds/0/round.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"finished": "2999-01-01T00:00:00Z"}))
    status = Study(old).status()
    assert [made.orphaned for made in status.rounds] == [False, True, True]
    assert status.best_round == 0
