"""However a run is stopped, running it again gives the result of a run that never was."""

import subprocess
import sys

import pytest
from scenes import make_study

from napari_hcft.progress import Stage
from napari_hcft.training import loop

# Kills itself, with no chance to clean up, part of the way through a stage.
KILLED_RUN = """
import os, sys
from napari_hcft import Study
from napari_hcft.training import loop

def report(progress):
    if progress.title == sys.argv[2] and progress.done >= 0.6 * progress.total:
        os._exit(9)

loop.CHECKPOINT_SECONDS = 0
Study(sys.argv[1]).run(1, progress=report)
"""


class Interruption(Exception):
    pass


def assert_same_results(study, reference):
    for number in (0, 1):
        assert study.round(number).model.read_bytes() == reference.round(number).model.read_bytes()
    assert study.evaluate(all_rounds=True) == reference.evaluate(all_rounds=True)


def test_after_a_kill_in_each_stage(finished, cohort, weights, tmp_path):
    study = make_study(tmp_path / "study", cohort, weights)
    for title in (
        *("Round 0: encoding patches", "Round 0: training the head", "Round 1: selecting patches"),
        *("Round 1: fine-tuning the encoder", "Round 1: encoding patches", "Round 1: scoring slides"),
    ):
        assert (
            subprocess.run([sys.executable, "-c", KILLED_RUN, study.path, title], check=False).returncode == 9
        )
        assert not study.status().running
    study.run(1)
    assert_same_results(study, finished)


def test_after_a_cancel_in_each_stage_and_no_epoch_is_repeated(
    finished, cohort, weights, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    study, cancelled, tuning_starts = make_study(tmp_path / "study", cohort, weights), set(), []

    def cancel_once_per_stage(progress):
        if progress.stage == Stage.TUNE and progress.done == 0:
            tuning_starts.append(progress)
        if (progress.round, progress.stage) not in cancelled and progress.done >= 0.6 * progress.total:
            cancelled.add((progress.round, progress.stage))
            raise Interruption

    for _ in range(11):
        with pytest.raises(Interruption):
            study.run(1, progress=cancel_once_per_stage)
    study.run(1, progress=cancel_once_per_stage)
    assert len(tuning_starts) == 1
    assert_same_results(study, finished)


def test_work_begun_under_other_settings_is_not_reused(study, finished):
    study.configure(selection={"base_count": 2})
    assert study.run(1, redo_from=1, review=True).awaiting_review
    study.configure(selection={"base_count": finished.settings.selection.base_count})
    study.run(1)
    assert_same_results(study, finished)
