import json
import os
import subprocess
import sys

import h5py
import pytest
from scenes import PATCH, hcft, read_rows, scene, write_tiff

from napari_hcft import Study


def test_from_slides_to_exported_patches(cohort, weights, tmp_path):
    path = tmp_path / "my study"
    made = hcft(
        *("init", path, "--slides", cohort / "slides", "--labels", cohort / "labels.csv", "--mpp", 1),
        *(
            "--annotations",
            cohort / "annotations",
            "--patch-size",
            PATCH,
            "--encoder",
            "resnet18",
            "--weights",
            weights,
        ),
    )
    assert "normal < tumor" in made.stdout
    Study(path).configure(head={"max_epochs": 8}, tuning={"max_epochs": 1})
    assert "has selected its patches" in hcft("run", path, "--rounds", 1, "--review").stdout
    assert hcft("run", path, "--rounds", 1).returncode == 0
    status = json.loads(hcft("status", path, "--json").stdout)
    assert (status["slides"], len(status["rounds"])) == ({"train": 8, "val": 4, "test": 4}, 2)
    evaluation = json.loads(hcft("evaluate", path, "--json").stdout)
    assert evaluation["best_round"] == status["best_round"]
    for number in (0, evaluation["best_round"]):
        for split in ("val", "test"):
            assert {"accuracy", "auc", "f1", "patch_auc"} <= evaluation["rounds"][number][split].keys()
    assert hcft("predict", path, cohort / "slides" / "tumor_7.tif", "--out", tmp_path / "p").returncode == 0
    assert read_rows(tmp_path / "p" / "predictions.csv")[0]["slide_id"] == "tumor_7"
    assert (
        hcft("export", path, "--out", tmp_path / "e", "--set", "positive", "--class", "tumor").returncode == 0
    )
    assert sorted(child.name for child in (tmp_path / "e").iterdir()) == [
        "data-card.txt",
        "manifest.csv",
        "tumor",
    ]


def test_a_second_prediction_keeps_the_calls_of_the_first(finished, cohort, tmp_path):
    for name in ("tumor_7", "tumor_7", "normal_7"):
        finished.model().predict(cohort / "slides" / f"{name}.tif", tmp_path)
    calls = {path.name: [row["slide_id"] for row in read_rows(path)] for path in tmp_path.glob("p*.csv")}
    assert (tmp_path / "lesions-1.csv").exists()
    assert calls == {"predictions.csv": ["normal_7"], "predictions-1.csv": ["tumor_7"]}


def test_a_run_with_nothing_to_do_says_so(study):
    assert "No round was made" in hcft("run", study.path, "--rounds", 1).stdout


def test_extract_finishes_the_good_slides_and_names_the_bad(weights, tmp_path):
    good = write_tiff(tmp_path / "a.b.ome.tif", scene(), 0.5)
    bare = write_tiff(tmp_path / "bare.tif", scene(), None)
    result = hcft(
        "extract",
        tmp_path / "gone.svs",
        bare,
        good,
        "--out",
        tmp_path,
        "--encoder",
        "resnet18",
        "--weights",
        weights,
    )
    assert result.returncode == 1
    assert "gone.svs: no such file" in result.stderr
    assert "bare.tif: the file gives no believable pixel size" in result.stderr
    assert "Traceback" not in result.stderr
    with h5py.File(tmp_path / "a.b.h5") as file:
        assert file["features"].shape == (len(file["coords"]), 512)
        assert file["coords"][1].tolist() == [256, 0]


@pytest.mark.parametrize("command", ["run", "status", "evaluate", "view"])
def test_a_folder_that_is_no_study_gets_one_line(command, tmp_path):
    result = hcft(command, tmp_path)
    assert (result.returncode, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert "is not a study" in result.stderr


def test_weights_that_cannot_be_downloaded_are_never_replaced_by_random_ones(cohort, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    result = hcft("extract", cohort / "slides" / "tumor_0.tif", "--out", tmp_path / "out", env=offline)
    assert result.returncode == 1
    assert "--weights" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("arguments", [["--help"], ["status", "{}"], ["evaluate", "{}"]])
def test_looking_loads_neither_torch_nor_qt(arguments, finished):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "napari_hcft.cli",
        *(a.format(finished.path) for a in arguments),
    ]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "qtpy", "napari"}
    assert arguments[0] == "evaluate" or not loaded & {"pandas", "scipy", "sklearn"}


def test_the_demo_leaves_a_folder_with_other_files_alone(tmp_path):
    (tmp_path / "notes.txt").touch()
    assert "holds other files" in hcft("demo", tmp_path).stderr
