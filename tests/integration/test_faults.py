"""Damaged slides, full disks, kills and moves: each gets a named outcome, and nothing finished is lost."""

import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import tifffile
from scenes import (
    GLASS,
    corrupt,
    hcft,
    make_study,
    make_tiny_study,
    read_rows,
    scene,
    write_rows,
    write_svs,
    write_tiff,
)

from napari_hcft import HcftError, PatchFilter, Study, open_slide
from napari_hcft.progress import Stage
from napari_hcft.slides.vendor import VendorSlide

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and resource limits")


@pytest.mark.parametrize("reader", [open_slide, VendorSlide])
def test_a_corrupt_tile_is_glass_and_spoils_no_other(reader, tmp_path):
    path = write_svs(tmp_path / "a.svs", scene())
    corners = [(250, 250), (500, 250), (250, 100)]
    expected = open_slide(path).read_patches(corners, 100)
    corrupt(path, [4])
    slide = reader(path)
    patches = slide.read_patches(corners, 100)
    assert (patches[0] == 255).all()
    assert np.array_equal(patches[1:], expected[1:])
    assert len(slide.damaged) == 1


def test_a_corrupt_coarse_tile_loses_no_tissue(tmp_path):
    path = write_tiff(tmp_path / "a.tif", scene())
    expected, _ = open_slide(path).read_overview(4)
    corrupt(path, [1], page=1)
    assert np.abs(open_slide(path).read_overview(4)[0].astype(int) - expected).max() <= 1


def test_each_bad_slide_gets_its_outcome_and_the_evaluation_counts_them(own_cohort, weights, tmp_path):
    slides = own_cohort / "slides"
    corrupt(slides / "tumor_0.tif", [5])
    corrupt(slides / "tumor_7.tif", range(16))
    write_tiff(slides / "normal_7.tif", np.full((256, 256, 3), GLASS, np.uint8))
    study = make_study(tmp_path / "study", own_cohort, weights)
    assert (study.path / "contact-sheets" / "01.jpg").exists()
    assert max(study.slides, key=study.state.folder.tissue.doubt) == "normal_7"
    with pytest.raises(HcftError, match=r"(?s)normal_7\.tif: no tissue.*tumor_7\.tif: is damaged"):
        study.run(0)
    assert "1 unreadable tile" in study.status().damage["tumor_0"]
    result = study.evaluate().rounds[0].test
    assert (result.slides, result.left_out) == (2, 2)


def test_an_absurd_header_is_refused_at_once(tmp_path):
    for side, cause in ((2**31, "limit"), (900_000, "holds fewer")):
        path = write_tiff(tmp_path / "a.tif", scene(), factors=(1,))
        with tifffile.TiffFile(path, mode="r+") as file:
            for tag in ("ImageWidth", "ImageLength"):
                file.pages[0].tags[tag].overwrite(side, dtype=4)
        with pytest.raises(HcftError, match=cause):
            open_slide(path)


def test_slides_are_never_written_to(own_cohort, weights, tmp_path):
    def listing():
        return {path: path.stat().st_mtime_ns for path in [own_cohort, *own_cohort.rglob("*")]}

    before = listing()
    make_study(tmp_path / "study", own_cohort, weights).run(1)
    assert listing() == before


def test_a_moved_study_is_pointed_at_its_slides_and_encodes_nothing_again(own_cohort, weights, tmp_path):
    make_study(tmp_path / "study", own_cohort, weights, annotations=None).run(0)
    study = Study((tmp_path / "study").rename(tmp_path / "laptop"))
    shutil.copytree(own_cohort / "slides", tmp_path / "drive" / "batch 1")
    shutil.rmtree(own_cohort)
    assert study.evaluate().rounds[0].test.auc == 1
    assert hcft("update", study.path, "--slides", tmp_path / "drive").returncode == 0
    stages = Counter()
    status = study.run(1, review=True, progress=lambda progress: stages.update([progress.stage]))
    assert (status.rounds[0].outdated, stages[Stage.ENCODE], status.awaiting_review) == ([], 0, True)


def test_added_slides_and_corrected_labels_redo_only_what_depends_on_them(own_cohort, weights, tmp_path):
    rows = read_rows(own_cohort / "labels.csv")
    write_rows(tmp_path / "first.csv", rows[1:])
    study = make_study(
        tmp_path / "study", own_cohort, weights, labels=tmp_path / "first.csv", groups={"tumor": ["IDC"]}
    )
    study.run(0)
    write_rows(
        tmp_path / "more.csv",
        [{"slide": "normal_0", "label": "normal"}, {"slide": "normal_4", "label": "idc"}],
    )
    study.update(labels=tmp_path / "more.csv")
    assert [(e.patient, e.label, e.split) for e in map(study.slides.get, ("normal_0", "normal_4"))] == [
        ("normal_0", 0, "train"),
        ("p_normal_4", 1, "val"),
    ]
    assert study.status().rounds[0].outdated == [
        "the slide normal_4 was changed",
        "the slide normal_0 was added",
    ]
    totals = set()
    study.run(
        0,
        redo_from=0,
        progress=lambda progress: progress.stage == Stage.ENCODE and totals.add(progress.total),
    )
    assert totals == {36}


# Forks before torch starts any thread, so that fifty runs cost one import.
FORKING = """
import os, random, resource, signal, sys, time
import napari_hcft.workflow.rounds.sequences, sklearn.cluster, sklearn.decomposition, sklearn.neighbors
from napari_hcft import Study
from napari_hcft.training import loop

loop.CHECKPOINT_SECONDS = 0

def start(path, largest_file=None):
    if not (child := os.fork()):
        if largest_file:
            resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file,) * 2)
        try:
            Study(path).run(1)
        except OSError as error:
            print(error, flush=True)
        finally:
            os._exit(0)
    return child
"""
KILLS = """
random.seed(0)
kills = 0
for path in sys.argv[1:]:
    patience = 0.2
    while kills < 50:
        child = start(path)
        time.sleep(random.uniform(0, patience))
        os.kill(child, signal.SIGKILL)
        if not os.waitpid(child, 0)[1]:
            break
        kills, patience = kills + 1, patience * 1.12
print(kills)
"""
FULL_DISK = """
for size in (2_000, 50_000, 400_000, 20_000_000, 60_000_000):
    assert os.waitpid(start(sys.argv[1], size), 0)[1] == 0
"""


def finish_like(study, reference):
    study.run(1)
    assert study.round(1).model.read_bytes() == reference.round(1).model.read_bytes()
    assert study.evaluate(all_rounds=True) == reference.evaluate(all_rounds=True)


@linux_only
def test_fifty_kills_at_random_moments(finished, cohort, weights, tmp_path):
    studies = [make_study(tmp_path / str(number), cohort, weights) for number in range(4)]
    command = [sys.executable, "-c", FORKING + KILLS, *(study.path for study in studies)]
    assert int(subprocess.run(command, capture_output=True, text=True, check=True).stdout) >= 50
    for study in studies:
        finish_like(study, finished)


@linux_only
def test_a_full_disk_at_any_stage(finished, cohort, weights, tmp_path):
    study = make_study(tmp_path / "study", cohort, weights)
    result = subprocess.run(
        [sys.executable, "-c", FORKING + FULL_DISK, study.path], capture_output=True, text=True, check=True
    )
    assert result.stdout.count("no room left to write") == 5, result.stdout
    assert not result.stderr
    assert not list(study.path.rglob("*.unfinished"))
    finish_like(study, finished)


def test_a_slide_that_is_left_out_does_not_undo_a_review(own_cohort, weights, tmp_path):
    write_tiff(own_cohort / "slides" / "normal_0.tif", np.full((256, 256, 3), GLASS, np.uint8))
    study = make_study(tmp_path / "study", own_cohort, weights)
    for _ in ("select", "go on"):
        with pytest.raises(HcftError, match="no tissue"):
            study.run(1, review=True)
    assert len(study.status().rounds) == 2


def test_an_unusable_correction_leaves_the_slide_as_it_was(study, tmp_path):
    write_rows(tmp_path / "typo.csv", [{"slide": "tumor_7", "label": "tumr"}])
    before = dict(study.slides)
    study.update(labels=tmp_path / "typo.csv", skip_unusable=True)
    assert study.slides == before


def test_a_folder_with_the_users_own_masks_is_not_made_a_study(cohort, weights, tmp_path):
    (tmp_path / "masks").mkdir()
    with pytest.raises(HcftError, match="already holds 'masks'"):
        make_study(tmp_path, cohort, weights, masks=tmp_path / "masks")


def test_a_patch_on_a_corrupt_tile_is_not_exported(own_cohort, tiny_encoder, tmp_path, caplog):
    corrupt(own_cohort / "slides" / "normal_0.tif", [5])  # Its four patches start at (64, 64).
    study = make_tiny_study(tmp_path / "study", own_cohort, tiny_encoder)
    study.run(1, review=True)
    review = study.review()
    for x in (64, 96, 128):
        review.judge(review.patch_at("normal_0", x, 64), "relabel", "normal")
    assert study.export(tmp_path / "out", only=PatchFilter(reviewed_only=True)) == 1
    assert [path.name for path in (tmp_path / "out").rglob("*.png")] == ["normal_0_128_64.png"]
    assert "normal_0.tif: left out 2 patch" in caplog.text


def test_an_update_says_which_folder_or_table_is_at_fault(study, own_cohort, tmp_path):
    write_tiff(tmp_path / "new" / "extra.tif", scene())
    write_rows(tmp_path / "more.csv", [{"slide_id": "extra", "label": "tumor"}])
    with pytest.raises(HcftError, match="new: holds none of the study's slides"):
        study.update(labels=tmp_path / "more.csv", slides=tmp_path / "new")
    (own_cohort / "slides" / "normal_0.tif").unlink()
    with pytest.raises(HcftError, match=r"(?s)line 2: .*'extra'.*line 2 of slides\.csv: .*'normal_0'"):
        study.update(labels=tmp_path / "more.csv", slides=own_cohort / "slides")
