"""Turning a comparison's question into the runs that answer it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

from napari_hcft.cohort.entries import Entry, Split
from napari_hcft.cohort.sites import column_named, site_column, site_folds, values_in
from napari_hcft.cohort.splits import complete_splits, deal_folds, each_fold_held_out, reasons_not_to_train
from napari_hcft.errors import HcftError, bulleted
from napari_hcft.settings import merged
from napari_hcft.study_settings import Settings
from napari_hcft.workflow.rounds.provenance import round_that_tuned
from napari_hcft.workflow.state import State

MAX_RUNS = 5000
FROZEN = "frozen"
BY_PATIENT = "patient"


@dataclass(frozen=True)
class Question:
    """What to compare. The fields are `Study.compare`'s arguments."""

    heads: Sequence[str]
    encoders: Sequence[str]
    methods: Sequence[str]
    settings: Mapping[str, Sequence[Any]]
    seeds: int
    folds: int
    repeats: int
    rounds: int | None
    pick: Literal["best", "last"]
    by: Sequence[str] = ()


@dataclass(frozen=True)
class Trial:
    variant: dict[str, str]
    """What is being compared."""
    replicate: dict[str, int]
    """What is averaged over."""
    settings: Settings
    entries: list[Entry]


def plan_trials(state: State, question: Question) -> list[Trial]:
    if question.seeds < 1 or question.repeats < 0 or question.folds < 0 or question.folds == 1:
        raise HcftError("A comparison needs at least one seed, and at least two folds if it has any.")
    axes: dict[str, Sequence[Any]] = {
        "encoder": question.encoders,
        "head": question.heads,
        "method": question.methods,
    }
    axes = {name: values for name, values in {**axes, **question.settings}.items() if values}
    if state.config.features and any(axis.startswith(("encoder", "patches")) for axis in axes):
        raise HcftError(
            f"{state.folder.path}: has imported features, so its encoder and patches cannot vary."
        )
    tunes = set(question.methods) - {FROZEN} or any(axis.startswith(("selection", "tuning")) for axis in axes)
    if tunes and not (state.settings.rounds if question.rounds is None else question.rounds):
        raise HcftError(
            "Methods, and selection and tuning settings, differ only from round 1 on. Give --rounds."
        )
    if question.by and not question.folds:
        raise HcftError("Only folds hold out sites, so give their number with --folds.")
    count = question.seeds * max(1, question.folds) * max(1, question.repeats) * max(1, len(question.by))
    for values in axes.values():
        count *= len(values)
    if count > MAX_RUNS:
        raise HcftError(f"This comparison would take {count:,} runs; the limit is {MAX_RUNS:,}.")
    splits_by = {by: list(_splits(state, question, by)) for by in question.by or [BY_PATIENT]}
    trials = []
    for (by, splits), values in product(splits_by.items(), product(*axes.values())):
        variant = dict(zip(axes, values, strict=True))
        changed: dict[str, Any] = {} if question.rounds is None else {"rounds": question.rounds}
        for axis, value in variant.items():
            changed = merged(changed, _changes(state, axis, value))
        _refuse_leaks(state, state.settings.changed(changed, "The comparison"), splits)
        for (replicate, entries), seed in product(
            splits, range(state.settings.seed, state.settings.seed + question.seeds)
        ):
            settings = state.settings.changed(changed | {"seed": seed}, "The comparison")
            trials.append(
                Trial(
                    {axis: str(value) for axis, value in variant.items()}
                    | ({"by": by} if question.by else {}),
                    replicate | {"seed": seed},
                    settings,
                    entries,
                )
            )
    return trials


def _changes(state: State, axis: str, value: Any) -> dict[str, Any]:
    if axis == "head":
        return {"head": {"name": value}}
    if axis == "method":
        return {"rounds": 0} if value == FROZEN else {"selection": {"method": value}}
    if axis == "encoder":
        return {"encoder": _encoder(state, value)}
    section, _, name = axis.partition(".")
    return {section: {name: value} if name else value}


def _encoder(state: State, name: str) -> dict[str, Any]:
    if not name.startswith("round-"):
        return {} if name == state.settings.encoder.name else {"name": name, "weights": None}
    number = name.removeprefix("round-")
    folder = state.folder.round(int(number)) if number.isdecimal() else None
    if not (folder and (record := folder.find_record())):
        raise HcftError(f"{state.folder.path}: has no finished {name}.")
    return {"name": record.plan.settings.encoder.name, "weights": str(folder.model)}


def _refuse_leaks(state: State, settings: Settings, splits: Sequence[tuple[object, list[Entry]]]) -> None:
    """However the weights were named, they must not have been tuned on the patients that score them."""
    if not (record := round_that_tuned(state, settings.encoder.weights_file)):
        return
    for _, entries in splits:
        run = replace(state, entries={entry.id: entry for entry in entries})
        if any(run.unseen(record, split) != run.in_splits(split) for split in (Split.VAL, Split.TEST)):
            raise HcftError(
                f"{settings.encoder.weights_file}: this encoder has learnt from patients that these runs "
                "would be scored on."
            )


def _splits(state: State, question: Question, by: str) -> Iterator[tuple[dict[str, int], list[Entry]]]:
    entries = list(state.entries.values())
    for repeat in range(max(1, question.repeats)):
        seed, named = state.settings.seed + repeat, {"repeat": repeat} if question.repeats else {}
        if question.folds:
            folds = _folds(state, question.folds, by, seed)
            dealt = [(named | {"fold": fold}, one) for fold, one in enumerate(folds)]
        elif question.repeats:
            pooled = [
                entry if entry.split == Split.TEST else replace(entry, split=Split.TRAIN) for entry in entries
            ]
            dealt = [(named, complete_splits(pooled, seed))]
        else:
            dealt = [(named, entries)]
        for _, one in dealt:
            reasons = reasons_not_to_train(one, state.settings.task)
            if all(entry.split != Split.TEST for entry in one):
                reasons.append("there are no test slides.")
            if reasons:
                raise HcftError(
                    bulleted(f"{state.folder.entries}: these splits cannot be compared on.", reasons)
                )
        yield from dealt


def _folds(state: State, count: int, by: str, seed: int) -> list[list[Entry]]:
    entries = list(state.entries.values())
    if by == BY_PATIENT:
        return deal_folds(entries, count, seed)
    named = site_column(entries, state.config.columns.get("site")) if by == "site" else None
    site_of = values_in(named or column_named(by, entries), entries)
    return each_fold_held_out(entries, site_folds(entries, site_of, count, seed), count, seed)
