"""A verdict counts only for what it covers."""

from hypothesis import given
from hypothesis import strategies as st

from napari_hcft.workflow.review.marks import Mark, on_patches

NORMAL, TUMOR, NO_LABEL = 0, 1, -1


def mark(x, y, span, label):
    return Mark(x, y, span, label, "relabel" if label >= 0 else "artefact", "person", "Ada")


def labels(marks, span):
    placed, unused = on_patches(marks, span, [TUMOR])
    return {(each.x, each.y): each.label for each in placed}, unused


def test_a_normal_corner_says_nothing_of_a_larger_patch():
    assert labels([mark(0, 0, 128, NORMAL), mark(512, 0, 128, NO_LABEL)], 512) == ({}, 2)


def test_a_lesion_inside_a_larger_patch_outlives_a_later_normal_beside_it():
    assert labels([mark(128, 128, 128, TUMOR), mark(0, 0, 128, NORMAL)], 512) == ({(0, 0): TUMOR}, 1)


def test_a_lesion_is_withdrawn_by_a_later_verdict_on_it_or_on_the_whole():
    lesion = mark(128, 128, 128, TUMOR)
    assert labels([lesion, mark(128, 128, 128, NORMAL)], 512)[0] == {}
    assert labels([lesion, mark(0, 0, 512, NORMAL)], 512)[0] == {(0, 0): NORMAL}


def test_normal_parts_that_cover_a_patch_make_it_normal():
    quarters = [mark(x, y, 128, NORMAL) for x in (0, 128) for y in (0, 128)]
    assert labels(quarters, 256) == ({(0, 0): NORMAL}, 0)
    assert labels(quarters[:3], 256) == ({}, 3)


@given(st.integers(0, 20), st.integers(16, 300), st.integers(16, 300))
def test_after_any_retiling_a_lesion_is_kept_and_normal_does_not_spread(cell, then, now):
    start = cell * then
    lesion, unused = labels([mark(start, start, then, TUMOR)], now)
    assert lesion
    assert not unused
    assert all(start - now < corner < start + then for place in lesion for corner in place)
    for x, y in labels([mark(start, start, then, NORMAL)], now)[0]:
        assert start - 0.1 * now <= min(x, y) <= max(x, y) <= start + then - 0.9 * now
