import numpy as np
import pytest
from sklearn.calibration import calibration_curve

from napari_hcft.cohort.entries import Entry
from napari_hcft.metrics.diagnostic import calibration, sensitivity_and_specificity
from napari_hcft.settings import Task
from napari_hcft.workflow.results.calls import Calls

TRUTH, TUMOR = np.array([0, 1, 0, 0, 1]), np.array([0.1, 0.9, 0.7, 0.3, 0.45])
PROBABILITY = np.column_stack([1 - TUMOR, TUMOR])


def test_rates_and_calibration():
    rates = sensitivity_and_specificity(TRUTH, PROBABILITY, 1)
    assert [(rate.hits, rate.among) for rate in rates] == [(1, 2), (2, 3)]
    said, found, _ = calibration(TRUTH == 1, TUMOR).T
    assert np.array([found, said]) == pytest.approx(np.array(calibration_curve(TRUTH, TUMOR)))


def test_a_patient_has_their_gravest_label_and_most_suspicious_call():
    entries = [Entry(str(index), patient, 0, None, "") for index, patient in enumerate("aAbbc")]
    patients = Calls(entries, TRUTH, PROBABILITY).of_patients(Task(classes=("normal", "tumor")))
    assert (patients.labels.tolist(), patients.probability[:, 1].tolist()) == ([1, 0, 1], [0.9, 0.7, 0.45])
