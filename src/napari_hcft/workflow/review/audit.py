"""How pure a round's labels are, by blinded verdicts on a random sample of them."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from napari_hcft.cohort.entries import Split
from napari_hcft.metrics.intervals import Interval, share_interval
from napari_hcft.mining.outcomes import DROPPED
from napari_hcft.settings import Task
from napari_hcft.slides.opening import fingerprint
from napari_hcft.store.packs import PackKey, PackKind, read_keys
from napari_hcft.store.rounds import RoundFolder
from napari_hcft.store.verdicts import Verdict
from napari_hcft.workflow.review.agreement import DISPUTED, NO_LESION, Square, meaning, reconciled
from napari_hcft.workflow.review.marks import Mark
from napari_hcft.workflow.review.verdicts import Verdicts
from napari_hcft.workflow.state import State

_Patch = tuple[str, Square]


@dataclass(frozen=True)
class LabelAudit:
    """What became of the sampled patches that the model gave one label. The counts add up to `sampled`."""

    label: str
    sampled: int
    right: int
    wrong: int
    """Artefacts included."""
    unsure: int
    disputed: int
    unanswered: int
    learnt: int
    """The round has learnt from their verdicts, which are therefore no evidence for it."""
    purity: float | None
    """The share that is right, of those that are right or wrong."""
    interval: Interval | None
    """The exact 95% interval of the purity."""

    @property
    def summary(self) -> str:
        found = "no evidence yet"
        if self.purity is not None and self.interval:
            low, high = self.interval
            judged = self.right + self.wrong
            found = f"{self.purity:.0%} right (95% interval {low:.0%} to {high:.0%}), of {judged:,} judged"
        others = {
            "unsure": self.unsure,
            "disputed": self.disputed,
            "unanswered": self.unanswered,
            "learnt from by this round": self.learnt,
        }
        if uncounted := ", ".join(f"{count:,} {name}" for name, count in others.items() if count):
            found += f". Not counted: {uncounted}"
        return f"{self.label}: {found}."


@dataclass(frozen=True)
class Audit:
    """The purity of the labels that a round gave, by itself, to patches of the training slides."""

    round: int
    labels: list[LabelAudit]


def audit_sample(patches: pd.DataFrame, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Equally many of each label, as far as there are enough, in random order. `patches` are a review's.

    Those with a verdict are left out, since the model may have taken its label from that.
    """
    own = (patches["split"] == Split.TRAIN) & (patches["source"] == "model")
    shuffled = patches[own & (patches["model_label"] != DROPPED)].sample(frac=1, random_state=rng)
    place_in_label = shuffled.groupby("model_label").cumcount().to_numpy()
    return shuffled.iloc[np.argsort(place_in_label, kind="stable")[:count]].sample(frac=1, random_state=rng)


def audit_keys(state: State, folder: RoundFolder) -> list[PackKey]:
    """The audit packs that were drawn from this round's selection."""
    keys = [key for key in read_keys(state.folder.packs) if key.kind == PackKind.AUDIT]
    if not (keys and folder.selection.exists()):
        return []
    selection = fingerprint(folder.selection)
    return [key for key in keys if key.selection == selection]


def read_audit(state: State, folder: RoundFolder, verdicts: Verdicts) -> Audit | None:
    """Only verdicts from audit packs count: any other was given in sight of the model's label."""
    if not (keys := audit_keys(state, folder)):
        return None
    task, packs = state.settings.task, {key.id for key in keys}
    record = folder.find_record()
    tuning = record.tuning if record else folder.read_tuning()
    learnt_ids = set(tuning.verdicts if tuning else ())
    blinded: dict[_Patch, list[Mark]] = defaultdict(list)
    settled: dict[_Patch, Mark] = {}
    learnt: set[_Patch] = set()
    for slide, action, mark in verdicts.singles():
        if action.pack in packs:
            blinded[slide, mark[:3]].append(mark)
            if action.id in learnt_ids:
                learnt.add((slide, mark[:3]))
        elif action.settles:
            settled[slide, mark[:3]] = mark

    def outcome(patch: _Patch, label: int) -> str:
        if patch in learnt:
            return "learnt"
        if patch not in blinded:
            return "unanswered"
        answer = reconciled(blinded[patch], task)[-1]
        if answer.source == DISPUTED:
            answer = settled.get(patch, answer)
        if answer.verdict == Verdict.UNSURE:
            return "disputed" if answer.source == DISPUTED else "unsure"
        return "right" if is_right(label, meaning(answer, task), task) else "wrong"

    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for patch, label in _sampled(state, keys, verdicts).items():
        counts[label][outcome(patch, label)] += 1
    return Audit(folder.number, [_label_audit(task.patch_labels[n], counts[n]) for n in sorted(counts)])


def is_right(label: int, answer: int | str, task: Task) -> bool:
    """Whether the `meaning` of a verdict bears out the model's label."""
    if label in task.lesions:
        return answer == label
    is_hard_negative = label >= len(task.classes) and not task.background
    if is_hard_negative and isinstance(answer, int):  # It may be a milder lesion, or another subtype.
        resembled = task.class_of(label)
        return answer < resembled if task.kind == "ordered" else answer != resembled
    return answer == NO_LESION


def _sampled(state: State, keys: list[PackKey], verdicts: Verdicts) -> dict[_Patch, int]:
    """The model's label for each sampled patch whose slide is still in the study."""
    sampled = {}
    for key in keys:
        for name, x, y, span, label in key.places:
            slides, number = state.slides_that_were(name, key.slides[name]), verdicts.number_of(label)
            if slides and number is not None:
                sampled[slides[0], (x, y, span)] = number
    return sampled


def _label_audit(label: str, counts: Counter[str]) -> LabelAudit:
    right, judged = counts["right"], counts["right"] + counts["wrong"]
    return LabelAudit(
        label=label,
        sampled=counts.total(),
        right=right,
        wrong=counts["wrong"],
        unsure=counts["unsure"],
        disputed=counts["disputed"],
        unanswered=counts["unanswered"],
        learnt=counts["learnt"],
        purity=right / judged if judged else None,
        interval=share_interval(right, judged) if judged else None,
    )
