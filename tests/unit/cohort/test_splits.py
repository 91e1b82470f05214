from hypothesis import given
from hypothesis import strategies as st

from napari_hcft.cohort.entries import Entry, Split, parse_entry
from napari_hcft.cohort.splits import complete_splits, patients_in_two_splits
from napari_hcft.cohort.table import Row
from napari_hcft.settings import Task


@given(st.lists(st.integers(1, 3), min_size=6, max_size=40), st.integers(0, 1000))
def test_drawn_splits_keep_patients_whole_and_hold_every_class(slides_per_patient, seed):
    entries = [
        Entry(f"{patient}-{slide}", f"p{patient}", patient % 2, None, "")
        for patient, count in enumerate(slides_per_patient)
        for slide in range(count)
    ]
    dealt = complete_splits(entries, seed)
    assert not patients_in_two_splits(dealt)
    assert {(entry.split, entry.label) for entry in dealt} == {
        (split, label) for split in Split for label in (0, 1)
    }
    assert dealt == complete_splits(entries[::-1], seed)[::-1]


def test_validation_is_taken_from_training_when_the_table_gives_only_two_splits():
    entries = [Entry(str(i), str(i), i % 2, Split.TRAIN if i < 20 else Split.TEST, "") for i in range(24)]
    splits = [entry.split for entry in complete_splits(entries, 0)]
    assert [splits.count(split) for split in Split] == [16, 4, 4]
    assert splits[20:] == [Split.TEST] * 4


def test_tcga_slides_of_one_patient_are_known_by_their_barcodes():
    task = Task(classes=("normal", "tumor"))
    rows = [Row(1, f"TCGA-05-4244-01Z-00-DX{number}.d4ff32cd", "tumor") for number in (1, 2)]
    assert {parse_entry(row, task).patient for row in rows} == {"TCGA-05-4244"}
