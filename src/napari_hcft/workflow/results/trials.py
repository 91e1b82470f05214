"""Turning a comparison's question into the runs that answer it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal

from napari_hcft.cohort.entries import Entry, Split
from napari_hcft.cohort.splits import complete_splits, deal_folds, reasons_not_to_train
from napari_hcft.errors import HcftError, bulleted
from napari_hcft.settings import merged, validated
from napari_hcft.study_settings import Settings
from napari_hcft.workflow.state import State

MAX_RUNS = 5000
FROZEN = "frozen"


@dataclass(frozen=True)
class Question:
    """Every combination of these is run. What is left empty stays as the study has it."""

    heads: Sequence[str] = ()
    encoders: Sequence[str] = ()
    """Names, or "round-N" for the encoder that the study tuned in that round."""
    methods: Sequence[str] = ()
    """"frozen", "hcft", "bcl" or "wsi-ft"."""
    settings: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Values by setting, as in {"selection.clusters": [5, 10]}."""
    seeds: int = 1
    folds: int = 0
    """Cross-validate over all patients, in place of the study's test split."""
    repeats: int = 0
    """Draw the validation slides, or the folds, anew this many times."""
    rounds: int | None = None
    pick: Literal["best", "last"] = "best"
    """Which of a run's rounds is tested."""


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
    count = question.seeds * max(1, question.folds) * max(1, question.repeats)
    for values in axes.values():
        count *= len(values)
    if count > MAX_RUNS:
        raise HcftError(f"This comparison would take {count:,} runs; the limit is {MAX_RUNS:,}.")
    splits, trials = list(_splits(state, question)), []
    for values in product(*axes.values()):
        variant = dict(zip(axes, values, strict=True))
        changed = merged(
            state.settings.model_dump(), {} if question.rounds is None else {"rounds": question.rounds}
        )
        for axis, value in variant.items():
            changed = merged(changed, _changes(state, question, axis, value))
        for (replicate, entries), seed in product(
            splits, range(state.settings.seed, state.settings.seed + question.seeds)
        ):
            settings = validated(Settings, changed | {"seed": seed}, "The comparison")
            trials.append(
                Trial(
                    {axis: str(value) for axis, value in variant.items()},
                    replicate | {"seed": seed},
                    settings,
                    entries,
                )
            )
    return trials


def _changes(state: State, question: Question, axis: str, value: Any) -> dict[str, Any]:
    if axis == "head":
        return {"head": {"name": value}}
    if axis == "method":
        return {"rounds": 0} if value == FROZEN else {"selection": {"method": value}}
    if axis == "encoder":
        return {"encoder": _encoder(state, question, value)}
    section, _, name = axis.partition(".")
    return {section: {name: value} if name else value}


def _encoder(state: State, question: Question, name: str) -> dict[str, Any]:
    if not name.startswith("round-"):
        return {} if name == state.settings.encoder.name else {"name": name, "weights": None}
    number = name.removeprefix("round-")
    if not (number.isdecimal() and (folder := state.folder.round(int(number))).finished):
        raise HcftError(f"{state.folder.path}: has no finished {name}.")
    record = folder.read_record()
    if (
        question.folds
        or question.repeats
        or any(state.unseen(record, s) != state.in_splits(s) for s in (Split.VAL, Split.TEST))
    ):
        raise HcftError(f"The encoder of {name} has learnt from patients that these runs would be scored on.")
    return {"name": record.plan.settings.encoder.name, "weights": str(folder.model)}


def _splits(state: State, question: Question) -> Iterator[tuple[dict[str, int], list[Entry]]]:
    entries = list(state.entries.values())
    for repeat in range(max(1, question.repeats)):
        seed, named = state.settings.seed + repeat, {"repeat": repeat} if question.repeats else {}
        if question.folds:
            dealt = [
                (named | {"fold": fold}, one)
                for fold, one in enumerate(deal_folds(entries, question.folds, seed))
            ]
        elif question.repeats:
            pooled = [
                entry if entry.split == Split.TEST else replace(entry, split=Split.TRAIN) for entry in entries
            ]
            dealt = [(named, complete_splits(pooled, seed))]
        else:
            dealt = [(named, entries)]
        for _, one in dealt:
            untested = ["there are no test slides."] * all(entry.split != Split.TEST for entry in one)
            if reasons := reasons_not_to_train(one, state.settings.task) + untested:
                raise HcftError(
                    bulleted(f"{state.folder.entries}: these splits cannot be compared on.", reasons)
                )
        yield from dealt
