"""Dealing patients into training, validation and test, and checking the deal."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from napari_hcft.cohort.entries import Entry, Split, by_patient
from napari_hcft.settings import Task

_HELD_OUT_SHARE = 0.2


def complete_splits(entries: Sequence[Entry], seed: int) -> list[Entry]:
    """Keep the splits that the table gives, and draw the rest, by patient and stratified by class.

    With no splits given, a fifth of the patients is held out for testing. With no validation
    slides given, a fifth of the training patients is held out for validation.
    """
    patients = by_patient(entries)
    splits = {
        key: next((s.split for s in slides if s.split), Split.TRAIN) for key, slides in patients.items()
    }
    given = {entry.split for entry in entries}
    wanted = [Split.TEST, Split.VAL] if given == {None} else [] if Split.VAL in given else [Split.VAL]
    rng = np.random.default_rng(seed)
    for split in wanted:
        strata = defaultdict(list)
        for key in sorted(patients):
            if splits[key] == Split.TRAIN:
                strata[max(slide.label for slide in patients[key])].append(key)
        for _, members in sorted(strata.items()):
            count = min(max(1, round(len(members) * _HELD_OUT_SHARE)), len(members) - 1)
            splits.update({members[index]: split for index in rng.permutation(len(members))[:count]})
    return [replace(entry, split=splits[entry.patient.casefold()]) for entry in entries]


def patients_in_two_splits(entries: Sequence[Entry]) -> list[str]:
    problems = []
    for slides in by_patient(entries).values():
        if len(splits := {slide.split for slide in slides if slide.split}) > 1:
            problems.append(f"the patient '{slides[0].patient}' is in both {' and '.join(sorted(splits))}.")
    return problems


def reasons_not_to_train(entries: Sequence[Entry], task: Task) -> list[str]:
    trained = {entry.label for entry in entries if entry.split == Split.TRAIN}
    problems = [f"no training slide is '{name}'." for i, name in enumerate(task.classes) if i not in trained]
    if len({entry.label for entry in entries if entry.split == Split.VAL}) < 2:
        problems.append(
            "the validation slides must hold at least two classes, which takes three patients per class; "
            f"{len(by_patient(entries))} in all can be used."
        )
    return problems


def deal_folds(entries: Sequence[Entry], folds: int, seed: int) -> list[list[Entry]]:
    """For each fold, the entries with that fold's patients as the test split. Folds are stratified."""
    patients, rng = by_patient(entries), np.random.default_rng(seed)
    shuffled = rng.permutation(sorted(patients)).tolist()
    in_turn = sorted(shuffled, key=lambda key: max(slide.label for slide in patients[key]))
    fold_of = {key: turn % folds for turn, key in enumerate(in_turn)}
    return each_fold_held_out(entries, {e.id: fold_of[e.patient.casefold()] for e in entries}, folds, seed)


def each_fold_held_out(
    entries: Sequence[Entry], fold_of: Mapping[str, int], folds: int, seed: int
) -> list[list[Entry]]:
    """`fold_of` is by slide."""
    return [
        complete_splits(
            [replace(e, split=Split.TEST if fold_of[e.id] == fold else Split.TRAIN) for e in entries], seed
        )
        for fold in range(folds)
    ]
