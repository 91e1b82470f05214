"""Nothing stale is shown as current, verdicts follow their slides, and no tested patient was learnt from."""

import json
import shutil

import numpy as np
import pytest
import tifffile
from scenes import PATCH, edit_rows, hcft, make_tiny_study, read_rows, write_tiff

from napari_hcft import HcftError, PatchFilter, Study
from napari_hcft.files import writing_folder
from napari_hcft.progress import Stage
from napari_hcft.store.config import read_config


@pytest.fixture(scope="module")
def made(tmp_path_factory, cohort, tiny_encoder):
    """A study of two rounds that holds its own slides, so that a copy of it has its own too."""
    path = tmp_path_factory.mktemp("fresh") / "study"
    study = make_tiny_study(path, shutil.copytree(cohort, path / "cohort"), tiny_encoder)
    study.run(1)
    study.evaluate(all_rounds=True)
    return study


@pytest.fixture
def study(made, tmp_path):
    return Study(shutil.copytree(made.path, tmp_path / "study"))


def slide_file(study, name):
    return study.path / "cohort" / "slides" / f"{name}.tif"


def rescan(study, name):
    path = slide_file(study, name)
    write_tiff(path, tifffile.imread(path)[::-1])


def erase_top_half(study, name):
    tissue = study.tissue(name)
    tissue.mask[: len(tissue.mask) // 2] = False
    study.keep_tissue(name, tissue)


def outdated(study):
    return [made.outdated for made in study.status().rounds]


def judged(study):
    patches = study.review().patches.query("source != 'model'")
    return sorted(patches[["slide", "x", "y", "label"]].itertuples(index=False, name=None))


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_a_replaced_slide_outdates_rounds_is_scored_again_and_gives_no_patch(study, tmp_path):
    before = study.scores("tumor_7", 0).scores.heatmap(1)
    rescan(study, "tumor_0")
    rescan(study, "tumor_7")
    assert outdated(study) == [["the slide tumor_0 was changed"]] * 2
    assert study.scores("tumor_7", 0) is None
    assert "tumor_7" not in study.snapshot().calls
    assert study.evaluate().rounds[0].test.slides == 4
    assert not np.array_equal(study.scores("tumor_7", 0).scores.heatmap(1), before)
    study.export(tmp_path / "out")
    slides = {row["slide_id"] for row in read_rows(tmp_path / "out" / "manifest.csv")}
    assert "normal_0" in slides
    assert "tumor_0" not in slides


def test_verdicts_stay_with_the_old_content_and_come_back_with_it(study):
    review, original = study.review(), slide_file(study, "tumor_0").read_bytes()
    review.judge(review.patch_at("tumor_0", 40, 40), "relabel", "tumor")
    rescan(study, "tumor_0")
    study.update()
    status = study.run(1, redo_from=0)
    assert (judged(study), status.set_aside, status.rounds[1].record.tuning.verdicts) == ([], 1, [])
    assert "1 verdict(s) are set aside" in status.notes[0]
    slide_file(study, "tumor_0").write_bytes(original)
    assert judged(study) == [("tumor_0", 32, 32, 1)]


def test_a_rename_changes_nothing_but_the_name(study):
    review = study.review()
    review.judge(review.patch_at("tumor_0", 40, 40), "relabel", "tumor")
    heatmap, selected = (
        study.scores("tumor_0").scores.heatmap(1),
        len(review.patches.query("slide == 'tumor_0'")),
    )
    edit_rows(study.path / "slides.csv", tumor_0={"slide_id": "a", "patient_id": "b"})
    assert (outdated(study), judged(study)) == ([[], []], [("a", 32, 32, 1)])
    assert np.array_equal(study.scores("a").scores.heatmap(1), heatmap)
    stages = set()
    status = study.run(quick=True, progress=lambda now: stages.add((now.stage, now.run)))
    assert len(status.rounds[2].record.tuning.verdicts) == 1
    assert (Stage.ENCODE, "") not in stages
    assert len(study.review(2).patches.query("slide == 'a'")) >= min(selected, 1)


def test_a_renamed_slide_and_patient_that_move_to_the_test_split_are_left_out(study):
    edit_rows(
        study.path / "slides.csv",
        tumor_0={"slide_id": "new", "patient_id": "someone", "split": "test"},
        tumor_6={"patient_id": "someone"},
    )
    result = study.evaluate().rounds[0].test
    assert (result.slides, result.left_out) == (3, 2)


def test_heatmaps_follow_a_test_slides_new_mask(study, tmp_path):
    snapshot = study.snapshot()
    erase_top_half(study, "tumor_7")
    assert snapshot.has_changed()
    assert snapshot.scores("tumor_7", 1) is None
    study.export(tmp_path / "maps", "heatmaps", only=PatchFilter(splits=["test"]))
    assert np.isfinite(tifffile.imread(tmp_path / "maps" / "tumor_7_tumor.tif")).sum() == 18


def test_a_painted_mask_does_not_pass_to_a_rescan(study):
    erase_top_half(study, "tumor_7")
    rescan(study, "tumor_7")
    assert study.snapshot().painted == set()
    assert len(list((study.path / "masks").glob("*.png"))) == 1


def test_a_round_whose_parent_was_deleted_is_outdated_and_never_the_best(study):
    study.run(2)
    shutil.rmtree(study.path / "rounds" / "1")
    assert "round 2 is not listed" in study.status().notes[0]
    status = study.run(2)
    assert [made.outdated for made in status.rounds] == [
        [],
        [],
        ["the round that it builds on has been replaced"],
    ]
    assert status.best_round < 2


def test_replaced_weights_outdate_round_0(cohort, tiny_encoder, tmp_path):
    encoder = shutil.copytree(tiny_encoder, tmp_path / "encoder")
    study = make_tiny_study(tmp_path / "study", cohort, encoder)
    study.run(0)
    with (encoder / "model.safetensors").open("ab") as file:
        file.write(b" ")
    assert outdated(study) == [["the encoder's weights file changed"]]
    shutil.rmtree(encoder)
    assert outdated(study) == [[]]


def test_a_later_correction_wins_over_a_bulk_verdict(study):
    review = study.review()
    for slide in ("tumor_0", "tumor_1"):
        for y in (PATCH, 6 * PATCH):
            review.judge(review.patch_at(slide, PATCH, y), "relabel", "tumor", bulk=True)
    erase_top_half(study, "tumor_0")
    edit_rows(study.path / "slides.csv", tumor_1={"label": "normal"})
    assert (judged(study), study.review().set_aside) == ([("tumor_0", PATCH, 6 * PATCH, 1)], 3)
    review.judge(review.patch_at("tumor_0", 2 * PATCH, PATCH), "relabel", "normal", bulk=True)
    assert len(judged(study)) == 2  # This one came after the correction.


def test_many_patches_at_once_are_a_bulk_verdict(study):
    review = study.review()
    assert review.judge(review.patches[:41], "unsure") == 41
    assert review.patches["source"].value_counts()["bulk"] == 41


@pytest.mark.parametrize(
    "name",
    [
        *(
            "sources.json",
            "failures.json",
            "tissue/tumor_0.png",
            "rounds/1/selection.h5",
            "rounds/1/plan.json",
        ),
        *("rounds/1/tuning.json", "rounds/1/scores/tumor_4.h5", "rounds/1/scores/normal_0.h5"),
        *("rounds/1/predictions.json", "rounds/1/round.json", "rounds/1/model.safetensors"),
        "rounds/1/projection.npz",
    ],
)
def test_what_is_cut_short_is_made_again(study, made, name):
    (study.path / "failures.json").write_text('{"tissue": {}}')
    cut_short(study.path / name)
    study.snapshot()
    status = study.run(1)
    assert ([each.outdated for each in status.rounds], status.notes) == ([[], []], [])
    assert study.evaluate(all_rounds=True) == made.evaluate(all_rounds=True)
    assert study.review().patches.equals(made.review().patches)
    assert study.scores("normal_0", 1)
    assert study.tissue("tumor_0").mask.any()


def test_until_then_the_damaged_file_is_named(study):
    cut_short(study.path / "rounds/1/selection.h5")
    cut_short(study.path / "rounds/1/model.safetensors")
    with pytest.raises(HcftError, match=r"selection\.h5: is missing or damaged"):
        study.review()
    with pytest.raises(HcftError, match=r"model\.safetensors is missing or damaged"):
        study.model(1)
    assert study.status().best_round == 0


def test_lost_fingerprints_outdate_nothing_even_without_the_slides(study):
    (study.path / "sources.json").unlink()
    shutil.rmtree(study.path / "cohort" / "slides")
    assert outdated(study) == [[], []]
    assert study.evaluate().rounds[0].test.slides == 4


def test_evaluating_during_a_run_writes_nothing(study, caplog):
    rescan(study, "tumor_7")
    with study.state.folder.locked():
        assert study.evaluate().rounds[0].test.left_out == 1
        with pytest.raises(HcftError, match=r"delete .*\.lock"):
            study.run(2)
    assert "is running" in caplog.text
    assert study.evaluate().rounds[0].test.left_out == 0


def test_the_command_fails_after_showing_results_if_a_test_slide_does(study):
    slide_file(study, "tumor_7").write_bytes(b"not a slide")
    done = hcft("evaluate", study.path, "--json")
    assert (done.returncode, json.loads(done.stdout)["rounds"][0]["test"]["slides"]) == (1, 3)
    assert "tumor_7.tif" in done.stderr


def test_comments_in_the_settings_outlive_every_change(study):
    path = study.path / "study.toml"
    path.write_text("# For the March meeting.\n" + path.read_text().replace("seed = 0", "seed = 0  # lucky"))
    study.update()
    study.configure(seed=3, selection={"method": "wsi-ft"}, head={"learning_rate": 0.01, "max_epochs": None})
    assert read_config(path).settings == study.settings
    text = path.read_text()
    assert "# For the March meeting." in text
    assert "seed = 3  # lucky" in text
    assert "clusters" not in text
    assert text.count("learning_rate") == 2


def test_exports_and_reports_replace_nothing_of_the_users(study, tmp_path):
    with writing_folder(tmp_path / "out") as first:
        (first / "a.png").touch()
        with pytest.raises(HcftError, match="another export"):
            study.export(tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.png"]
    for name in ("keep.csv", "keep.html"):
        (tmp_path / name).write_text("mine")
        with pytest.raises(HcftError, match=name):
            study.report(tmp_path / name)
        assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("format", ["geojson", "stamp"])
def test_the_times_of_pseudonymous_files_say_no_more_than_their_names(study, tmp_path, format):
    study.export(tmp_path / "out", format, pseudonyms=True)
    times = [path.stat().st_mtime_ns for path in sorted((tmp_path / "out").iterdir())]
    assert len(times) > 6
    assert times == sorted(times)


def test_tuned_weights_are_known_by_any_name(study, cohort, tiny_encoder, tmp_path):
    copy = shutil.copy(study.round(1).model, tmp_path / "encoder.safetensors")
    for weights in (study.round(1).model, copy):
        with pytest.raises(HcftError, match="has learnt from patients"):
            study.compare(settings={"encoder.weights": [str(weights)]}, folds=3)
    settings = {"encoder": {"name": str(tiny_encoder), "weights": study.round(1).model}}
    other = make_tiny_study(tmp_path / "other", cohort, tiny_encoder, settings)
    edit_rows(other.path / "slides.csv", tumor_0={"split": "test"})
    other.run(0)
    assert other.evaluate().rounds[0].test.left_out == 1
