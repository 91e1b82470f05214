"""Taking in the files of verdicts that review packs save."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from napari_hcft.errors import HcftError, bulleted
from napari_hcft.exchange.pack import Answers, Step, read_answers
from napari_hcft.mining.outcomes import DROPPED
from napari_hcft.store.packs import Choice, PackKey, PackKind, read_key
from napari_hcft.store.verdicts import Action, Verdict, VerdictLog
from napari_hcft.workflow.review.labelling import as_hard_negatives
from napari_hcft.workflow.review.verdicts import Verdicts
from napari_hcft.workflow.state import State
from napari_hcft.workflow.teaching import judged_slides


@dataclass(frozen=True)
class Merged:
    """What one file added to the study."""

    file: Path
    reviewer: str
    added: int
    known: int
    """Verdicts that an earlier merge had taken in."""
    withdrawn: int
    """Verdicts of an earlier merge that the reviewer has since undone."""
    set_aside: int
    """Of those added, the ones whose slide has been replaced or removed. They are kept."""

    @property
    def summary(self) -> str:
        others = {
            "merged before": self.known,
            "withdrawn": self.withdrawn,
            "on slides that have been replaced or removed": self.set_aside,
        }
        parts = [f"{self.added:,} new verdict(s) by {self.reviewer}"]
        parts += [f"{count:,} {what}" for what, count in others.items() if count]
        return f"{self.file}: {', '.join(parts)}."


def merge(state: State, files: Sequence[Path]) -> list[Merged]:
    """Nothing is taken in unless every file is sound."""
    read, problems = [], []
    for file in files:
        try:
            answers = read_answers(file)
            read.append((file, answers.reviewer, _actions(state, file, answers)))
        except HcftError as error:
            problems.append(error)
    if problems:
        raise HcftError(bulleted("Nothing was merged.", problems))
    log, merged = VerdictLog(state.folder.verdicts), []
    for file, reviewer, actions in read:
        ids = {action.id for action in actions}
        before = ids & {action.id for action in log.in_force()}
        for action in actions:
            if not log.has(action.id):
                log.append(action)
        after = [action for action in log.in_force() if action.id in ids]
        added = [action for action in after if action.id not in before]
        known = len(after) - len(added)
        set_aside = sum(not judged_slides(state, action, action.places[0][0]) for action in added)
        merged.append(Merged(file, reviewer, len(added), known, len(before) - known, set_aside))
    return merged


def _actions(state: State, file: Path, answers: Answers) -> list[Action]:
    """Each has its step's id, by which a later merge knows it."""
    if not (key := read_key(state.folder.packs, answers.pack)):
        raise HcftError(
            f"{file}: is from another study's pack. This one has no key to it in {state.folder.packs}."
        )
    verdicts = Verdicts(state, lambda slide: None, with_outlines=False)
    for label in {choice.label for choice in key.choices} | {place[4] for place in key.places}:
        if verdicts.number_of(label) is None:
            raise HcftError(
                f"{file}: its pack has the label '{label}', which is no longer a class. "
                "List that name for today's class under [groups] in study.toml."
            )
    actions: dict[str, Action] = {}
    for step in answers.steps:
        has_target = step.kind == "verdict" or step.target in actions
        if step.patch >= len(key.places) or step.choice >= len(key.choices) or not has_target:
            raise HcftError(f"{file}: is damaged: it does not fit its pack. Save it again.")
        actions[step.id] = _action(state, key, answers.reviewer, step, verdicts)
    return list(actions.values())


def _action(state: State, key: PackKey, reviewer: str, step: Step, verdicts: Verdicts) -> Action:
    time = datetime.fromtimestamp(step.time / 1000, UTC)
    if step.kind != "verdict":
        return Action(id=step.id, time=time, reviewer=reviewer, kind=step.kind, target=step.target)
    slide, x, y, span, model_label = key.places[step.patch]
    choice = key.choices[step.choice]
    return Action(
        id=step.id,
        time=time,
        reviewer=reviewer,
        kind=choice.verdict,
        places=[(slide, x, y, span, _label_given(state, choice, model_label, verdicts))],
        slides={slide: key.slides[slide]},
        settles=key.kind == PackKind.DISAGREEMENTS,
        pack=key.id,
    )


def _label_given(state: State, choice: Choice, model_label: str | None, verdicts: Verdicts) -> str | None:
    if choice.verdict != Verdict.RELABEL:
        return model_label if choice.verdict == Verdict.ACCEPT else None
    task = state.settings.task
    model, chosen = verdicts.number_of(model_label), verdicts.number_of(choice.label)
    assert model is not None
    if chosen == DROPPED:  # None of the classes, so it only looks like the one that the model named.
        resembled = task.lesions[0] if model == DROPPED else task.class_of(model)
        return task.patch_labels[task.hard_negative(resembled)]
    return task.patch_labels[as_hard_negatives(np.array([chosen]), np.array([model]), task)[0]]
