"""The selection stage: from the parent round's scores to a table of pseudo-labelled patches."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from napari_hcft.cohort.entries import Split
from napari_hcft.metrics.scores import Floats
from napari_hcft.mining.doubt import doubt
from napari_hcft.mining.methods import METHODS
from napari_hcft.mining.methods.base import ScoredBag
from napari_hcft.mining.outcomes import DROPPED, Reason
from napari_hcft.mining.projection import Projection
from napari_hcft.mining.selection import Rows, Selection
from napari_hcft.progress import Progress, Stage
from napari_hcft.settings import Task
from napari_hcft.store.selection import StoredSelection
from napari_hcft.study_settings import Settings
from napari_hcft.training.head import fit_gate
from napari_hcft.workflow.features.tiling import TiledSlide
from napari_hcft.workflow.rounds.attempt import Attempt, Purpose
from napari_hcft.workflow.rounds.scoring import RoundModel

_SPLITS = (Split.TRAIN, Split.VAL)
_READS_PER_SLIDE = 5  # At most, for the progress bar.
_MAX_MAPPED = 20_000
_QVALUE_WEIGHT = 5  # Among kept positives, it varies far less than the share of suspect neighbours.


def select(attempt: Attempt) -> StoredSelection:
    settings, parent = attempt.plan.settings, attempt.read_parent()
    attempt.encode(parent)
    slides = {split: attempt.roster.slides(split) for split in _SPLITS}
    total = _READS_PER_SLIDE * len(attempt.roster.slides())
    scored_bag = _bag_maker(attempt, parent, total)
    bags = {split: [scored_bag(tiled) for tiled in slides[split]] for split in _SPLITS}
    trained, held_out = METHODS[settings.recipe, settings.selection.method].select(
        bags[Split.TRAIN],
        bags[Split.VAL],
        settings.task,
        settings.selection,
        iteration=parent.classifier.spec.tunings,
        seed=settings.seed,
    )
    _warn(trained, settings)
    project = Projection.fitted(trained.pool.features[:: math.ceil(len(trained.label) / _MAX_MAPPED)])
    references = project(trained.pool.features)
    stored_ids = _stored_ids(attempt)
    tables = []
    for split, selection in zip(_SPLITS, (trained, held_out), strict=True):
        embedding, pool = project(selection.pool.features), selection.pool
        suspicion = doubt(embedding, pool.slide_class, references, trained.pool.slide_class, settings.task)
        if selection.qvalue is not None:
            suspicion += _QVALUE_WEIGHT * selection.qvalue * (selection.label != DROPPED)
        table = _table(selection, trained, slides[split], bags[split], settings.task)
        table["slide"] = table["slide"].map(stored_ids)
        tables.append(
            table.assign(split=split.value, doubt=suspicion, map_x=embedding[:, 0], map_y=embedding[:, 1])
        )
    attempt.report(Progress(Stage.SELECT, total, total))
    return StoredSelection(pd.concat(tables, ignore_index=True), trained.first, trained.second)


def _stored_ids(attempt: Attempt) -> dict[str, str]:
    """A selection knows slides by the ids in its round's plan, although they may have been renamed since."""
    planned = attempt.plan.slides
    by_content = {slide.content: name for name, slide in planned.items()}
    return {
        tiled.id: tiled.id
        if tiled.id in planned and planned[tiled.id].content == tiled.source
        else by_content.get(tiled.source, tiled.id)
        for tiled in attempt.roster.slides()
    }


def _bag_maker(attempt: Attempt, parent: RoundModel, total_reads: int) -> Callable[[TiledSlide], ScoredBag]:
    gate = _fit_gate(attempt, parent) if attempt.plan.settings.selection.method == "wsi-ft" else None
    patients: dict[str, int] = {}
    reads = 0

    def read(tiled: TiledSlide, rows: Rows) -> Floats:
        nonlocal reads
        attempt.report(Progress(Stage.SELECT, min(reads, total_reads - 1), total_reads))
        reads += 1
        return parent.features(tiled.id, rows)

    def scored_bag(tiled: TiledSlide) -> ScoredBag:
        entry, scores = attempt.state.entries[tiled.id], parent.scores(tiled)
        return ScoredBag(
            label=entry.label,
            patient=patients.setdefault(entry.patient.casefold(), len(patients)),
            positions=tiled.grid.coords / tiled.grid.span,
            log_attention=scores.log_attention,
            log_probability=scores.log_probability,
            patch_probability=scores.patch_classifier,
            gate=gate(parent.classifier.head_input(parent.features(tiled.id))) if gate else None,
            read_features=partial(read, tiled),
        )

    return scored_bag


def _fit_gate(attempt: Attempt, parent: RoundModel) -> Callable[[Floats], Floats]:
    settings = attempt.plan.settings
    training, validation = (parent.bags(attempt.roster.slides(split)) for split in _SPLITS)
    context = attempt.training_context(Purpose.SELECTION, settings.head)
    width = parent.classifier.encoder.width
    return fit_gate(width, settings.task, training, validation, settings.head, context)


def _warn(trained: Selection, settings: Settings) -> None:
    log, cleans = logging.getLogger(__name__), getattr(settings.selection, "cleaning", False)
    for index, name in enumerate(settings.task.classes):
        if cleans and index not in trained.second.owners:
            log.warning("No cluster belongs to %s, so its patches were not cleaned.", name)
        if (trained.reason[trained.label == index] == Reason.BEST_OF_SLIDE).any():
            log.warning("No patch of %s stands out, so only each slide's best was kept. Review them.", name)


def _table(
    selection: Selection,
    trained: Selection,
    slides: Sequence[TiledSlide],
    bags: Sequence[ScoredBag],
    task: Task,
) -> pd.DataFrame:
    pool = selection.pool
    places = list(zip(pool.bag, pool.patch, strict=True))
    x, y = np.array([slides[bag].grid.coords[patch] for bag, patch in places]).T
    subjects = [
        task.class_of(label) if label >= 0 else own
        for label, own in zip(selection.label, pool.slide_class, strict=True)
    ]
    columns = {
        "slide": [slides[bag].id for bag in pool.bag],
        "x": x,
        "y": y,
        "span": [slides[bag].grid.span for bag in pool.bag],
        "slide_class": pool.slide_class,
        "confident": pool.confident,
        "score": np.exp([bags[b].log_probability[p, c] for (b, p), c in zip(places, subjects, strict=True)]),
        "first_cluster": selection.first_cluster,
        "first_distance": trained.first.distances(pool.features, selection.first_cluster),
        "second_cluster": selection.second_cluster,
        "second_distance": trained.second.distances(pool.features, selection.second_cluster),
        "label": selection.label,
        "reason": selection.reason,
    }
    return pd.DataFrame(columns)
