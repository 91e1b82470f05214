"""Shared studies. They use ResNet-18 with random weights on tiny patches, so no test needs a download."""

import shutil

import pytest
import timm  # noqa: F401  Before any window: torch's LLVM crashes if Mesa's was loaded first.
from hypothesis import settings
from scenes import make_cohort, make_study, write_random_weights, write_tiny_encoder

from napari_hcft import Study

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return write_random_weights(tmp_path_factory.mktemp("weights") / "resnet18.safetensors")


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return write_tiny_encoder(tmp_path_factory.mktemp("encoders") / "tiny")


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    return make_cohort(tmp_path_factory.mktemp("cohort"))


@pytest.fixture
def own_cohort(cohort, tmp_path):
    """A copy that a test may damage."""
    return shutil.copytree(cohort, tmp_path / "cohort")


@pytest.fixture(scope="session")
def finished(tmp_path_factory, cohort, weights):
    """A study with rounds 0 and 1. Tests that change it take `study` instead."""
    study = make_study(tmp_path_factory.mktemp("finished") / "study", cohort, weights)
    study.run(1)
    study.evaluate(all_rounds=True)
    return study


@pytest.fixture
def study(finished, tmp_path):
    return Study(shutil.copytree(finished.path, tmp_path / "study"))
