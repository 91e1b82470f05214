import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from napari_hcft.cohort.entries import Entry
from napari_hcft.cohort.sites import confounding, site_folds, values_in
from napari_hcft.errors import HcftError


def cohort_of(rows):
    return [
        Entry(f"s{index}", f"p{patient}", label, None, "", others=(("site", f"h{site}"),))
        for index, (patient, label, site) in enumerate(rows)
    ]


@given(
    st.lists(st.tuples(st.integers(0, 60), st.integers(0, 2), st.integers(0, 9)), min_size=8),
    st.integers(2, 4),
)
def test_no_site_or_patient_is_in_two_folds_and_no_fold_is_empty(rows, folds):
    entries = cohort_of(rows)
    site_of = values_in("site", entries)
    try:
        fold_of = site_folds(entries, site_of, folds, seed=0)
    except HcftError:
        assume(False)
    assert set(fold_of.values()) == set(range(folds))
    for key in (lambda entry: entry.patient, lambda entry: site_of[entry.id]):
        assert len({(key(entry), fold_of[entry.id]) for entry in entries}) == len(set(map(key, entries)))


def test_many_small_sites_are_confounded_only_if_they_follow_the_labels():
    rng = np.random.default_rng(0)

    def is_confounded(labels):
        return confounding(
            "site", cohort_of(zip(range(120), labels, np.arange(120) // 3, strict=True))
        ).confounded

    assert sum(is_confounded(rng.integers(2, size=120)) for _ in range(30)) <= 1
    assert is_confounded(np.arange(120) // 60)
