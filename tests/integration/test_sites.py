"""Results by site, and warnings that the labels follow the site or the stain."""

import json

import numpy as np
import pytest
from scenes import GLASS, PATCH, hcft, make_tiny_study, read_rows, write_rows, write_tiff

from napari_hcft import HcftError, Study


def with_columns(cohort, path, **columns):
    rows = read_rows(cohort / "labels.csv")
    write_rows(path, [row | {name: value(row) for name, value in columns.items()} for row in rows])
    return path


def test_a_site_that_gives_the_label_away_is_told_of_at_once_and_in_results(cohort, tiny_encoder, tmp_path):
    table = with_columns(
        cohort,
        tmp_path / "t.csv",
        Source=lambda row: f"only {row['label']}",
        Sex=lambda row: row["slide_id"][-1],
    )
    with pytest.raises(HcftError, match="no column 'origin' for the site"):
        make_tiny_study(tmp_path / "study", cohort, tiny_encoder, labels=table, columns={"site": "origin"})
    study = make_tiny_study(
        tmp_path / "study", cohort, tiny_encoder, labels=table, columns={"site": "source"}
    )
    assert any("'Source' predicts the label: 100%" in note for note in study.intake.notes)
    study.run(0)
    results = json.loads(hcft("evaluate", study.path, "--json", "--by", "sex").stdout)
    assert results["sites"]["confounded"] is True
    assert results["sites"]["results"]["only tumor"]["slides"] == [0, 2]
    assert {value: group["slides"] for value, group in results["groups"].items()} == {
        "6": [1, 1],
        "7": [1, 1],
    }
    with pytest.raises(HcftError, match="other columns are: Source, Sex"):
        study.evaluate(by="age")
    assert "only tumor" in study.report().read_text(encoding="utf-8")
    assert "only tumor" not in study.report(pseudonyms=True).read_text(encoding="utf-8")


def test_folds_by_site_hold_whole_sites_out(cohort, tiny_encoder, tmp_path):
    table = with_columns(cohort, tmp_path / "t.csv", Centre=lambda row: "AB"[int(row["slide_id"][-1]) % 2])
    study = make_tiny_study(tmp_path / "study", cohort, tiny_encoder, labels=table)
    assert not any("predicts" in note for note in study.intake.notes)
    with pytest.raises(HcftError, match="3 folds need as many sites"):
        study.compare(folds=3, by="site", rounds=0)
    comparison = study.compare(folds=2, by=["patient", "site"], rounds=0)
    assert comparison.summary["by"].tolist() == ["patient", "site"]
    held_out = [
        {
            row["Centre"]
            for row in read_rows(study.state.folder.runs / run / "slides.csv")
            if row["split"] == "test"
        }
        for run in comparison.runs.query("by == 'site'")["run"]
    ]
    assert sorted(map(sorted, held_out)) == [["A"], ["B"]]


@pytest.mark.parametrize(("shift", "is_told"), [(0, False), (25, True)])
def test_labels_that_follow_the_stain_are_told_of(shift, is_told, tmp_path):
    rng, rows = np.random.default_rng(0), []
    for index in range(40):
        pixels = np.full((4 * PATCH, 4 * PATCH, 3), GLASS, np.uint8)
        pixels[PATCH:, PATCH:] = rng.normal((205, 120 + shift * (index % 2), 180), 6)
        write_tiff(tmp_path / "slides" / f"s{index}.tif", pixels)
        rows.append({"slide_id": f"s{index}", "label": ("normal", "tumor")[index % 2]})
    write_rows(tmp_path / "labels.csv", rows)
    inputs = {"slides": tmp_path / "slides", "labels": tmp_path / "labels.csv"}
    study = Study.create(tmp_path / "study", **inputs, settings={"patches": {"mpp": 1, "size": PATCH}})
    assert any("colour alone" in note for note in study.intake.notes) == is_told
