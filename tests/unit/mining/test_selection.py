"""HC-FT's selection, on examples small enough to work by hand. Each patch is named by its one feature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_hcft.mining.clusters import NOBODY, elect_owners
from napari_hcft.mining.confidence import confident_count, most_confident
from napari_hcft.mining.doubt import doubt
from napari_hcft.mining.outcomes import DROPPED, Reason
from napari_hcft.mining.selection import Bag, select_held_out, select_patches
from napari_hcft.settings import ClusterSettings, Task

BINARY = Task(classes=("normal", "tumor"))
GRADES = Task(classes=("benign", "atypical", "malignant"))
SUBTYPES = Task(classes=("normal", "luad", "lusc"), kind="subtypes", normal="normal")
SUBTYPES_ONLY = Task(classes=("luad", "lusc"), kind="subtypes")


def bag(label, confident, rest):
    values = np.array([*confident, *rest], np.float32)[:, None]
    return Bag(label, -np.arange(len(values), dtype=float), len(confident), values.__getitem__)


def by_label(selection):
    values = selection.pool.features[:, 0]
    return {label: sorted(values[selection.label == label]) for label in set(selection.label.tolist())}


BINARY_BAGS = [bag(0, [0, 2, 98], [1, 3, 52, 130, 140, 150]), bag(1, [4, 100, 102], [5, 6, 7, 8, 101, 103])]


@pytest.mark.parametrize(
    ("patches", "iteration", "count"),
    [(1, 0, 1), (9, 0, 3), (100, 0, 20), (100, 1, 33), (1000, 0, 30), (5000, 0, 36), (10_000, 2, 120)],
)
def test_confident_count(patches, iteration, count):
    assert confident_count(patches, iteration, 10) == count


def test_ties_in_confidence_go_to_the_earlier_patch():
    assert most_confident(np.array([1.0, 2, 2, 2, 3]), 3).tolist() == [4, 1, 2]


def test_the_binary_example():
    selection = select_patches(BINARY_BAGS, BINARY, ClusterSettings(clusters=2), seed=0)
    assert selection.first.centres[np.argsort(selection.first.owners), 0] == pytest.approx([2, 100], abs=1e-3)
    assert selection.second.centres[np.argsort(selection.second.owners), 0] == pytest.approx([14.5, 114])
    assert by_label(selection) == {0: [0, 2], 1: [100, 102], 2: [98, 130, 140], DROPPED: [4, 52]}
    reasons = dict(zip(selection.pool.features[:, 0], selection.reason, strict=True))
    expected = [
        Reason.CLEAN,
        Reason.CONFIDENT_HARD_NEGATIVE,
        Reason.MINED_HARD_NEGATIVE,
        Reason.OTHER_CLUSTER,
        Reason.UNCONFIRMED,
    ]
    assert [reasons[patch] for patch in (100, 98, 130, 4, 52)] == expected


def test_the_three_class_example():
    bags = [
        bag(0, [0, 2, 100, 101, 102, 400], [5, 98, 205, 398]),
        bag(1, [1, 103, 104, 200, 300, 401], [6, 99, 298]),
        bag(2, [201, 202, 301, 302, 303, 402], [97, 204]),
    ]
    selection = select_patches(bags, GRADES, ClusterSettings(clusters=5), seed=0)
    centres = {"first": [1, 102, 201, 301.5, 401], "second": [1, 101.333, 202, 300.8, 400.25]}
    for which, expected in centres.items():
        clustering = getattr(selection, which)
        order = np.argsort(clustering.centres[:, 0])
        assert clustering.centres[order, 0] == pytest.approx(expected, abs=1e-3)
        assert clustering.votes[order].tolist() == [[2, 1, 0], [3, 2, 0], [0, 1, 2], [0, 1, 3], [1, 1, 1]]
        assert clustering.owners[order].tolist() == [0, 1, 2, 2, NOBODY]
    assert by_label(selection) == {
        0: [0, 2],
        1: [103, 104],
        2: [201, 202, 301, 302, 303],
        3: [98, 100, 101, 102],
        4: [200, 205, 298, 300, 398],
        DROPPED: [1, 400, 401, 402],
    }


@pytest.mark.parametrize(
    ("switch", "expected"),
    [
        ("mining", {0: [0, 2], 1: [100, 102], 2: [98], DROPPED: [4]}),
        ("searching", {0: [0, 2], 1: [100, 102], 2: [52, 130, 140], DROPPED: [4, 98]}),
        ("cleaning", {0: [0, 2], 1: [4, 100, 102], 2: [98, 130, 140], DROPPED: [52]}),
    ],
)
def test_each_step_can_be_switched_off(switch, expected):
    assert (
        by_label(select_patches(BINARY_BAGS, BINARY, ClusterSettings(clusters=2, **{switch: False}), 0))
        == expected
    )


def test_subtypes_are_hard_negatives_for_each_other():
    bags = [bag(0, [0, 1, 99], [2, 103]), bag(1, [100, 101, 3], [4, 102])]
    selection = select_patches(bags, SUBTYPES_ONLY, ClusterSettings(clusters=2), 0)
    assert SUBTYPES_ONLY.patch_labels == ("luad", "lusc", "luad hard negative", "lusc hard negative")
    assert by_label(selection) == {0: [0, 1], 1: [100, 101], 2: [3, 4], 3: [99, 103]}


def test_normal_tissue_is_possible_in_every_subtype():
    impossible = [[SUBTYPES.impossible(slide, patch) for patch in range(3)] for slide in range(3)]
    assert impossible == [[False, True, True], [False, False, True], [False, True, False]]
    assert [SUBTYPES.hard_negative(lesion) for lesion in SUBTYPES.lesions] == [3, 4]


def test_validation_patches_take_the_training_clusters():
    settings = ClusterSettings(clusters=2)
    trained = select_patches(BINARY_BAGS, BINARY, settings, 0)
    held_out = select_held_out(
        [bag(0, [10, 900], [55, 3]), bag(1, [20, 70], [99])], trained, BINARY, settings
    )
    assert by_label(held_out) == {0: [10], 1: [70], 2: [900], DROPPED: [20, 55]}


def test_a_class_with_no_cluster_to_spare_skips_cleaning():
    assert elect_owners(np.array([[3, 1]]), 0.5).tolist() == [0]
    selection = select_patches([bag(0, [5, 5, 5], []), bag(1, [5], [])], BINARY, ClusterSettings(), 0)
    assert selection.label.tolist() == [0, 0, 0, 1]
    assert selection.reason[-1] == Reason.UNCLEANED


@given(st.sampled_from([BINARY, GRADES, SUBTYPES, SUBTYPES_ONLY]), st.integers(0, 10_000))
def test_no_patch_gets_a_label_that_its_slide_rules_out(task, seed):
    rng, classes = np.random.default_rng(seed), len(task.classes)
    bags = [
        bag(i % classes, rng.integers(40, size=3), rng.integers(40, size=rng.integers(9))) for i in range(6)
    ]
    selection = select_patches(bags, task, ClusterSettings(clusters=4), seed)
    pool = selection.pool
    assert len(set(zip(pool.bag, pool.patch, strict=True))) == len(pool.bag)
    assert np.bincount(pool.bag).max() <= 6
    for label, own in zip(selection.label, pool.slide_class, strict=True):
        assert label in (DROPPED, own) or (label >= classes and task.impossible(own, task.class_of(label)))


def test_a_positive_among_normal_slides_patches_is_the_most_doubtful():
    witnesses = np.r_[np.linspace(0, 1, 20), np.linspace(9, 10, 20)].astype(np.float32)[:, None]
    patches = np.float32([[0.5], [9.5], [9.5]])
    assert doubt(patches, np.array([1, 1, 0]), witnesses, np.repeat([0, 1], 20), BINARY).tolist() == [1, 0, 0]
