import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from scenes import PATCH, make_study, read_rows, write_rows

from napari_hcft import HcftError, PatchFilter
from napari_hcft.workflow.review.labelling import PLACE


def positives(review, split="train"):
    return review.patches.query("model_label == 1 and split == @split")


def label_at(review, patches):
    return review.describe(patches)["label"].tolist()


def test_what_each_verdict_means(study):
    review = study.review(reviewer="Ada")
    first, second, third, fourth = (positives(review).iloc[[i]] for i in range(4))
    review.judge(first, "relabel", "normal")
    review.judge(second, "accept")
    review.judge(third, "unsure")
    review.judge(fourth, "artefact")
    seen = study.review().describe(pd.concat([first, second, third, fourth]))
    assert seen["set"].tolist() == ["hard-negative", "positive", "unsure", "artefact"]
    assert set(seen["reviewer"]) == {"Ada"}
    assert seen["label"].tolist() == [2, 1, -1, -1]


def test_undo_and_redo_are_appended_and_seen_by_others(study):
    review = study.review()
    patch = positives(review).iloc[[0]]
    review.judge(patch, "relabel", "normal")
    (log,) = study.state.folder.verdicts.iterdir()
    written = log.read_bytes()
    review.undo()
    assert label_at(study.review(), patch) == [1]
    review.redo()
    assert label_at(study.review(), patch) == [2]
    assert log.read_bytes().startswith(written)


def test_a_line_cut_off_by_a_crash_loses_no_other_verdict(study):
    review = study.review()
    patches = positives(review).iloc[:2]
    review.judge(patches.iloc[[0]], "artefact")
    (log,) = study.state.folder.verdicts.iterdir()
    log.write_bytes(log.read_bytes() + b'{"id":"12')
    study.review().judge(patches.iloc[[1]], "unsure")
    assert study.review().describe(patches)["verdict"].tolist() == ["artefact", "unsure"]


def test_a_look_at_one_patch_outranks_a_later_verdict_on_its_cluster(study):
    review = study.review()
    patches = positives(review).iloc[:3]
    review.judge(patches.iloc[[0]], "accept")
    review.judge(patches, "relabel", "normal", bulk=True)
    assert review.describe(patches)[["label", "source"]].to_numpy().tolist() == [
        [1, "person"],
        [2, "bulk"],
        [2, "bulk"],
    ]


def test_a_verdict_against_the_slides_label_is_flagged(study):
    review = study.review()
    review.judge(review.patch_at("normal_0", 40, 40), "relabel", "tumor")
    review.judge(review.patch_at("tumor_0", 40, 40), "relabel", "tumor")
    assert review.patches.query("contradicts")[PLACE].to_numpy().tolist() == [["normal_0", 32, 32]]


def test_verdicts_on_held_out_slides_change_no_weight(study, finished):
    review = study.review()
    review.judge(positives(review, "val"), "relabel", "normal")
    review.judge(review.patch_at("normal_4", 40, 40), "relabel", "tumor")
    review.judge(review.patch_at("tumor_7", 40, 40), "relabel", "tumor")
    study.run(1, redo_from=1)
    assert study.round(1).model.read_bytes() == finished.round(1).model.read_bytes()


def test_verdicts_outlive_rounds_and_retiling(study):
    review = study.review()
    patch = positives(review).iloc[[0]]
    review.judge(patch, "relabel", "normal")
    study.run(2, review=True)
    assert label_at(study.review(2), patch) == [2]
    study.configure(patches={"size": PATCH // 2})
    study.run(1, redo_from=0, review=True)
    judged = study.review(1).patches.query("source == 'person'")
    x, y = patch.iloc[0][["x", "y"]]
    assert sorted(zip(judged["x"] - x, judged["y"] - y, strict=True)) == [(0, 0), (0, 16), (16, 0), (16, 16)]
    assert set(judged["label"]) == {2}


def test_similar_patches_come_from_the_whole_cohort(finished):
    review = finished.review()
    found = review.similar("normal_0", 5 * PATCH + 3, 6 * PATCH + 3, count=20)
    assert found.iloc[0][PLACE].tolist() == ["normal_0", 5 * PATCH, 6 * PATCH]
    assert set(found["y"]) == {6 * PATCH}  # The row of the mimics.
    assert found["slide"].nunique() >= 10


def test_exported_patches_load_as_an_image_folder_with_the_slides_pixels(study, tmp_path):
    from torchvision.datasets import ImageFolder

    review = study.review()
    review.judge(positives(review).iloc[[0]], "artefact")
    review.judge(positives(review).iloc[[1]], "unsure")
    count = study.export(tmp_path / "out")
    manifest, folder = read_rows(tmp_path / "out" / "manifest.csv"), ImageFolder(tmp_path / "out")
    assert count == len(manifest) == len(folder) == (review.patches["label"] >= 0).sum() + 1
    assert folder.classes == ["normal", "tumor", "tumor hard negative", "unsure"]
    for row in manifest[::7]:
        whole, x, y = (
            tifffile.imread(study.state.config.slides / f"{row['slide_id']}.tif"),
            int(row["x"]),
            int(row["y"]),
        )
        assert np.array_equal(Image.open(tmp_path / "out" / row["file"]), whole[y : y + PATCH, x : x + PATCH])
    with pytest.raises(HcftError, match="not empty"):
        study.export(tmp_path / "out")


def test_export_filters_combine(study, tmp_path):
    review = study.review()
    review.judge(positives(review).iloc[:2], "relabel", "normal")
    review.judge(positives(review, "val").iloc[:1], "relabel", "normal")
    only = PatchFilter(sets=["hard-negative"], classes=["Tumor"], splits=["train"], reviewed_only=True)
    assert study.export(tmp_path / "a", only=only) == 2
    study.export(tmp_path / "b", only=PatchFilter(clusters=[2]))
    assert {row["cluster"] for row in read_rows(tmp_path / "b" / "manifest.csv")} == {"2"}


def test_a_test_slides_patches_are_exported_only_when_asked_for(study, tmp_path):
    review = study.review()
    review.judge(review.patch_at("tumor_7", 3 * PATCH, 3 * PATCH), "relabel", "tumor")
    study.export(tmp_path / "usual")
    assert {row["split"] for row in read_rows(tmp_path / "usual" / "manifest.csv")} == {"train", "val"}
    assert study.export(tmp_path / "asked", only=PatchFilter(splits=["test"])) == 1


def test_outlines_and_heatmaps_are_exported_in_place(finished, tmp_path):
    finished.export(tmp_path / "outlines", "geojson")
    features = json.loads((tmp_path / "outlines" / "tumor_0.geojson").read_text())["features"]
    corners = {tuple(np.min(f["geometry"]["coordinates"][0], axis=0)) for f in features}
    kept = finished.review().patches.query("slide == 'tumor_0' and label >= 0")
    assert corners == set(zip(kept["x"], kept["y"], strict=True))
    assert "tumor" in {feature["properties"]["classification"]["name"] for feature in features}
    assert finished.export(tmp_path / "maps", "heatmaps", round=0, only=PatchFilter(splits=["test"])) == 4
    scored = finished.scores("tumor_7", 0)
    with tifffile.TiffFile(tmp_path / "maps" / "tumor_7_tumor.tif") as file:
        assert 1e4 / file.pages[0].resolution[0] == pytest.approx(PATCH)
        assert np.array_equal(
            file.asarray()[tuple(scored.grid.coords.T[::-1] // PATCH)], np.float32(scored.scores.heatmap(1))
        )


def test_class_names_stay_text_in_exports(own_cohort, weights, tmp_path):
    names = {"normal": "../up", "tumor": "=2+2"}
    write_rows(
        own_cohort / "labels.csv",
        [r | {"label": names[r["label"]]} for r in read_rows(own_cohort / "labels.csv")],
    )
    study = make_study(tmp_path / "study", own_cohort, weights, classes=list(names.values()))
    study.run(1, review=True)
    study.export(tmp_path / "deep" / "out")
    assert [path.name for path in (tmp_path / "deep").iterdir()] == ["out"]
    labels = {row["label"] for row in read_rows(tmp_path / "deep" / "out" / "manifest.csv")}
    assert labels == {"../up", "'=2+2", "'=2+2 hard negative"}


def test_a_patch_without_a_label_has_none_to_accept(study):
    review = study.review()
    assert review.judge(review.patch_at("tumor_7", 40, 40), "accept") == 0
    assert not review.actions


def test_verdicts_on_a_renamed_class_are_never_silently_lost(study):
    review = study.review()
    review.judge(patch := positives(review).iloc[[0]], "accept")
    for path in (study.path / "study.toml", study.path / "slides.csv"):
        path.write_text(path.read_text().replace('"tumor"', '"cancer"').replace(",tumor,", ",cancer,"))
    with pytest.raises(HcftError, match=r"'tumor'.*\[groups\]"):
        study.run(1, redo_from=0)
    with (study.path / "study.toml").open("a") as file:
        file.write('[groups]\ncancer = ["tumor"]\n')
    study.run(1, review=True)
    assert study.review().describe(patch)[["label", "source"]].to_numpy().tolist() == [[1, "person"]]


def test_a_relabelled_slide_loses_the_models_labels_but_not_peoples(study, tmp_path):
    review = study.review()
    patch = positives(review).iloc[[0]]
    review.judge(patch, "accept")
    slide = patch["slide"].item()
    write_rows(tmp_path / "corrected.csv", [{"slide_id": slide, "label": "normal"}])
    study.update(labels=tmp_path / "corrected.csv")
    study.export(tmp_path / "out")
    exported = read_rows(tmp_path / "out" / "manifest.csv")
    assert [row["source"] for row in exported if row["slide_id"] == slide] == ["person"]
    assert {row["slide_id"] for row in exported if row["source"] == "model"} > {"normal_0"}


def test_patches_on_erased_tissue_are_not_exported(study, tmp_path, caplog):
    patches = study.review().patches
    slide = positives(study.review())["slide"].iloc[0]
    here, tissue = patches[patches["slide"] == slide], study.tissue(slide)
    edge = here["x"].max()
    tissue.mask[:, round(edge / tissue.downsample) :] = False
    study.keep_tissue(slide, tissue)
    kept = patches.drop(here.index[here["x"] == edge])
    assert study.review().patches[PLACE].to_numpy().tolist() == kept[PLACE].to_numpy().tolist()
    assert slide in set(kept["slide"])
    study.export(tmp_path / "out")
    assert f"round 1, which is outdated: the slide {slide} was changed" in caplog.text
