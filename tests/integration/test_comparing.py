import re
from collections import Counter

import pytest
from openpyxl import Workbook
from scenes import asap, hcft, make_study, read_rows, scene, square, write_rows, write_tiff

from napari_hcft import HcftError, Study
from napari_hcft.progress import Stage


def finished_stages():
    seen = Counter()
    return seen, lambda progress: seen.update([(progress.stage, progress.round)] * progress.finished)


def test_a_comparison_shares_what_it_can_and_resumes(study, finished):
    question = {"heads": ["abmil", "max"], "methods": ["frozen", "hcft"], "rounds": 1, "pick": "last"}
    seen, report = finished_stages()
    comparison = study.compare(**question, progress=report)
    # The study has made both of abmil's rounds, and the frozen features, already.
    assert (seen[Stage.ENCODE, 0], seen[Stage.HEAD, 0], seen[Stage.TUNE, 1]) == (0, 1, 1)
    assert comparison.runs["round"].tolist() == [0, 1, 0, 1]
    assert comparison.runs["patch_auc"][1] == finished.evaluate(all_rounds=True).rounds[1].test.patch_auc
    assert [row["head"] for row in read_rows(comparison.folder / "summary.csv")] == [
        "abmil",
        "abmil",
        "max",
        "max",
    ]
    assert (comparison.folder / "plot.png").exists()
    seen.clear()
    assert study.compare(**question, progress=report).runs.equals(comparison.runs)
    assert not seen


def test_each_fold_tunes_its_own_encoder_and_each_patient_is_tested_once(study):
    seen, report = finished_stages()
    runs = study.compare(folds=2, rounds=1, progress=report).runs
    folds = [Study(study.path / "comparisons" / "runs" / name) for name in runs["run"]]
    assert sorted(entry.id for fold in folds for entry in fold.state.in_splits("test")) == sorted(
        study.slides
    )
    assert len({fold.round(1).read_tuning().encoder_key for fold in folds}) == 2
    assert not seen[Stage.ENCODE, 0]
    for fold in folds:
        assert (
            not {entry.id for entry in fold.state.in_splits("test")}
            & fold.round(1).read_record().plan.slides.keys()
        )


def test_repeats_keep_the_test_slides(study):
    runs = study.compare(repeats=2, methods=["frozen"]).runs
    states = [Study(study.path / "comparisons" / "runs" / name).state for name in runs["run"]]
    assert states[0].in_splits("test") == states[1].in_splits("test") == study.state.in_splits("test")
    assert states[0].in_splits("val") != states[1].in_splits("val")


def test_a_tuned_encoder_is_not_offered_to_folds_that_it_has_seen(study):
    seen, report = finished_stages()
    study.compare(encoders=["round-1"], methods=["frozen"], progress=report)
    assert (seen[Stage.HEAD, 0], seen[Stage.ENCODE, 0]) == (1, 0)
    with pytest.raises(HcftError, match="has learnt from patients"):
        study.compare(encoders=["round-1"], folds=2)


def test_the_command_prints_mean_and_sd_and_refuses_mistakes_before_any_run(study):
    refused = hcft("compare", study.path, "--set", "selection.cluster=3,4")
    assert "Did you mean 'clusters'" in refused.stderr
    assert not (study.path / "comparisons").exists()
    result = hcft(
        "compare", study.path, "--methods", "frozen", "--set", "head.auxiliary=none,cdne", "--seeds", 2
    )
    assert re.search(r"cdne\s+2\s+\d\.\d{3} ± \d\.\d{3}", result.stdout)


def test_the_report_is_self_contained_and_keeps_text_as_text(own_cohort, weights, tmp_path):
    names = {"normal": "<script>alert(1)</script>", "tumor": "$\\bad$"}
    rows = [row | {"label": names[row["label"]]} for row in read_rows(own_cohort / "labels.csv")]
    rows[-1]["label"] = names["normal"]
    write_rows(own_cohort / "labels.csv", rows)
    settings = {"head": {"auxiliary": "cdne", "max_epochs": 12}}
    study = make_study(tmp_path / "study", own_cohort, weights, settings, classes=list(names.values()))
    study.run(1)
    page = study.report().read_text(encoding="utf-8")
    assert "<script" not in page
    assert str(weights.parent) not in page
    assert all(source.startswith("data:image/") for source in re.findall(r'src="([^"]*)"', page))
    for part in ("FROC curves", ": labelled &lt;script&gt;", "purity of", "torch "):
        assert part in page
    (own_cohort / "slides").rename(own_cohort / "elsewhere")
    assert "data:image/jpeg" not in study.report().read_text(encoding="utf-8")


def download(folder, *paths):
    for path in paths:
        write_tiff(folder / path, scene(), 0.25)


def splits_of(study):
    return {name: (study.state.label_of(entry), entry.split) for name, entry in study.slides.items()}


@pytest.mark.parametrize(
    "reference",
    [
        "test_001,Tumor,IDC,Macro\ntest_114,Tumor,IDC,Macro\n",
        "image,type\ntest_001.tif,tumor\ntest_114.tif,tumor",
    ],
)
def test_camelyon16_as_downloaded(reference, tmp_path):
    download(
        tmp_path, *(f"training/{kind}/{kind}_{n:03}.tif" for kind in ("normal", "tumor") for n in (1, 2, 86))
    )
    download(
        tmp_path, "testing/images/test_001.tif", "testing/images/test_114.tif", "masks/tumor_001_mask.tif"
    )
    (tmp_path / "testing" / "reference.csv").write_text(reference)
    (tmp_path / "training" / "tumor_001.xml").write_text(asap(("_0", square(0, 0, 9))))
    study = Study.create(tmp_path / "study", slides=tmp_path, dataset="camelyon16")
    assert Counter(splits_of(study).values()) == {
        ("normal", "train"): 1,
        ("normal", "val"): 1,
        ("tumor", "train"): 2,
        ("tumor", "val"): 1,
        ("tumor", "test"): 2,
    }
    assert (study.state.config.annotations, study.state.config.unannotated) == (tmp_path, ("test_114",))


def test_bracs_as_downloaded(tmp_path):
    book, kinds = Workbook(), ["N", "FEA", "IC", "UDH", "DCIS", "ADH", "PB"]
    sets = ["Training"] * 3 + ["Validation"] * 2 + ["Testing", "Training"]
    book.active.append(["WSI Filename", "Patient Id", "RoI ", "WSI label", "Set"])
    for number, (kind, split) in enumerate(zip(kinds, sets, strict=True)):
        book.active.append([f"BRACS_{number}", 4 if number == 6 else number, 0, kind, split])
        download(tmp_path, f"BRACS_WSI/{split}/Type_{kind}/BRACS_{number}.svs")
    book.save(tmp_path / "BRACS.xlsx")
    study = Study.create(
        tmp_path / "study", slides=tmp_path, dataset="bracs", settings={"patches": {"size": 32}}
    )
    assert study.settings.patches.mpp == 2
    assert [splits_of(study).get(f"BRACS_{n}") for n in (0, 4, 5, 6)] == [
        ("benign", "train"),
        ("malignant", "val"),
        ("atypical", "test"),
        None,
    ]


def test_tcga_lung_as_downloaded(tmp_path):
    names = [f"TCGA-05-{n:04}-01Z-00-DX1.A2456A4A-E6E8.svs" for n in range(6)]
    download(tmp_path, *(f"TCGA-LUAD/{n}/{name}" for n, name in enumerate(names[:3])))
    download(
        tmp_path, *(f"{n}/{name}" for n, name in enumerate(names[3:])), "x/TCGA-05-0001-11A-01-TS1.B.svs"
    )
    sheet = "File Name\tProject ID\n" + "".join(f"{name}\tTCGA-LUSC\n" for name in names[3:])
    (tmp_path / "gdc_sample_sheet.2026-01-01.tsv").write_text(sheet)
    result = hcft("init", tmp_path / "study", "--slides", tmp_path, "--dataset", "tcga-lung")
    assert "Subtypes: LUAD, LUSC" in result.stdout
    study = Study(tmp_path / "study")
    assert [(entry.patient, entry.label) for entry in study.slides.values()] == [
        (f"TCGA-05-{n:04}", n // 3) for n in range(6)
    ]


def test_methods_are_not_compared_without_a_round_to_tell_them_apart(study):
    with pytest.raises(HcftError, match="--rounds"):
        study.compare(methods=["hcft", "bcl"], rounds=0)


def test_a_redone_round_is_compared_afresh(study):
    question = {"encoders": ["round-1"], "methods": ["frozen"]}
    study.compare(**question)
    study.configure(tuning={"learning_rate": 1e-4})
    study.run(1, redo_from=1)
    (name,) = study.compare(**question).runs["run"]
    assert (
        Study(study.path / "comparisons/runs" / name).round(0).read_record().head.encoder_key
        == study.round(1).read_tuning().encoder_key
    )
