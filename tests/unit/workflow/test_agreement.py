"""Nobody silently overwrites anybody."""

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from napari_hcft.settings import Task
from napari_hcft.workflow.review.agreement import NO_LESION, pairwise_agreement, reconciled
from napari_hcft.workflow.review.audit import is_right
from napari_hcft.workflow.review.marks import Mark

TASK = Task(classes=("normal", "tumor"))
NORMAL, TUMOR, HARD_NEGATIVE = 0, 1, 2


def said(reviewer, answer, x=0, source="person", overrules=False):
    label, verdict = (-1, answer) if isinstance(answer, str) else (answer, "relabel")
    return Mark(x, 0, 32, label, verdict, source, reviewer, overrules=overrules)


@pytest.mark.parametrize(
    ("marks", "label", "source"),
    [
        ([said("Ada", TUMOR), said("Bo", NORMAL)], -1, "disputed"),
        ([said("Ada", TUMOR), said("Bo", "artefact")], -1, "disputed"),
        ([said("Ada", TUMOR), said("Bo", NORMAL, source="region")], -1, "disputed"),
        ([said("Ada", TUMOR), said("Bo", NORMAL), said("Ada", TUMOR)], -1, "disputed"),
        ([said("Ada", TUMOR), said("Bo", NORMAL), said("Ada", NORMAL)], NORMAL, "person"),
        ([said("Ada", TUMOR), said("ada ", NORMAL)], NORMAL, "person"),
        ([said("Ada", TUMOR), said("Bo", "unsure")], TUMOR, "person"),
        ([said("Ada", NORMAL), said("Bo", HARD_NEGATIVE)], HARD_NEGATIVE, "person"),
        ([said("Ada", TUMOR, source="bulk"), said("Bo", NORMAL)], NORMAL, "person"),
        ([said("Ada", TUMOR), said("Bo", NORMAL), said("Cy", TUMOR, overrules=True)], TUMOR, "person"),
    ],
)
def test_what_several_verdicts_on_one_patch_come_to(marks, label, source):
    outcome = reconciled(marks, TASK)[-1]
    assert (outcome.label, outcome.source) == (label, source)


def test_kappa_is_cohens_and_leaves_out_the_unsure():
    rng = np.random.default_rng(0)
    first = rng.integers(2, size=200)
    second = np.where(rng.random(200) < 0.7, first, 0)
    marks = [said("Ada", int(label), x) for x, label in enumerate(first)]
    marks += [said("Bo", int(label), x) for x, label in enumerate(second)]
    marks += [said("Ada", TUMOR, 999), said("Bo", "unsure", 999), said("Cy", TUMOR, 1000)]
    (pair,) = pairwise_agreement([("slide", mark) for mark in marks], TASK)
    assert (pair.reviewers, pair.patches) == (("Ada", "Bo"), 200)
    assert pair.share == pytest.approx((first == second).mean())
    assert pair.kappa == pytest.approx(cohen_kappa_score(first, second))


def test_one_answer_throughout_has_no_kappa():
    (pair,) = pairwise_agreement([("a", said("Ada", TUMOR)), ("a", said("Bo", TUMOR))], TASK)
    assert (pair.share, pair.kappa) == (1, None)


def test_a_hard_negative_may_be_a_milder_lesion_but_not_a_worse_one():
    task = Task(classes=("normal", "atypical", "tumor"))
    answers = (NO_LESION, 1, 2, "artefact")
    assert [is_right(task.hard_negative(2), answer, task) for answer in answers] == [True, True, False, False]
    assert [is_right(task.hard_negative(1), answer, task) for answer in answers] == [
        True,
        False,
        False,
        False,
    ]
    assert [is_right(1, answer, task) for answer in answers] == [False, True, False, False]
