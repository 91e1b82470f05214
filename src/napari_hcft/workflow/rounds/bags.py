"""A round's slides as `mining` takes them: with the parent round's scores, and people's verdicts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from napari_hcft.cohort.entries import Split
from napari_hcft.metrics.scores import Floats
from napari_hcft.mining.selection import NO_VERDICT, Rows, ScoredBag
from napari_hcft.progress import Progress, Stage
from napari_hcft.store.verdicts import VerdictLog
from napari_hcft.training.head import fit_gate
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.features.tiling import TiledSlide
from napari_hcft.workflow.review.verdicts import Verdicts
from napari_hcft.workflow.rounds.attempt import Attempt, Purpose
from napari_hcft.workflow.rounds.scoring import RoundModel
from napari_hcft.workflow.state import State
from napari_hcft.workflow.teaching import teaching

_SPLITS = (Split.TRAIN, Split.VAL)
_READS_PER_SLIDE = 4  # At most, for the progress bar.


@dataclass(frozen=True)
class TrainingVerdicts:
    """The verdicts in force on the training slides."""

    ids: list[str]
    by_slide: dict[str, pd.DataFrame]

    @classmethod
    def read(cls, state: State, roster: Roster) -> Self:
        grids = {tiled.id: tiled.grid for tiled in roster.slides(Split.TRAIN)}
        actions, verdicts = VerdictLog(state.folder.verdicts).in_force(), Verdicts(state, grids.get)
        verdicts.take(actions)
        return cls(teaching(state, actions), dict(iter(verdicts.table(grids).groupby("slide"))))

    def of(self, tiled: TiledSlide) -> tuple[np.ndarray, Floats]:
        """Each patch's label and its weight. A place that is not tissue has no patch, and so no features."""
        labels, weights = np.full(len(tiled), NO_VERDICT, np.int16), np.zeros(len(tiled), np.float32)
        if (judged := self.by_slide.get(tiled.id)) is not None:
            rows = tiled.grid.rows_at(judged[["x", "y"]].to_numpy())
            found = judged[rows >= 0]
            labels[rows[rows >= 0]], weights[rows[rows >= 0]] = found["given"], found["weight"]
        return labels, weights


def scored_bags(
    attempt: Attempt, parent: RoundModel, verdicts: TrainingVerdicts, stage: Stage
) -> dict[Split, list[ScoredBag]]:
    """The training and validation slides, in the roster's order. Reading them reports progress in `stage`."""
    gate = _fit_gate(attempt, parent) if attempt.plan.settings.selection.method == "wsi-ft" else None
    patients: dict[str, int] = {}
    reads, total_reads = 0, _READS_PER_SLIDE * len(attempt.roster.slides())

    def read(tiled: TiledSlide, rows: Rows) -> Floats:
        nonlocal reads
        attempt.report(Progress(stage, min(reads, total_reads - 1), total_reads))
        reads += 1
        return parent.features(tiled.id, rows)

    def scored_bag(tiled: TiledSlide) -> ScoredBag:
        entry, scores = attempt.state.entries[tiled.id], parent.scores(tiled)
        judged, weights = verdicts.of(tiled)
        return ScoredBag(
            label=entry.label,
            patient=patients.setdefault(entry.patient.casefold(), len(patients)),
            positions=tiled.grid.positions,
            log_attention=scores.log_attention,
            log_probability=scores.log_probability,
            patch_probability=scores.patch_classifier,
            gate=gate(parent.classifier.head_input(parent.features(tiled.id))) if gate else None,
            verdicts=judged,
            verdict_weights=weights,
            read_features=partial(read, tiled),
        )

    return {split: [scored_bag(tiled) for tiled in attempt.roster.slides(split)] for split in _SPLITS}


def _fit_gate(attempt: Attempt, parent: RoundModel) -> Callable[[Floats], Floats]:
    settings = attempt.plan.settings
    training, validation = (parent.bags(attempt.roster.slides(split)) for split in _SPLITS)
    context = attempt.training_context(Purpose.SELECTION, settings.head)
    width = parent.classifier.encoder.width
    return fit_gate(width, settings.task, training, validation, settings.head, context)
