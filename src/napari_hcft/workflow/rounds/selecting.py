"""The selection stage: from the parent round's scores to a table of pseudo-labelled patches."""

import logging
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from napari_hcft.cohort.entries import Split
from napari_hcft.mining.doubt import doubt
from napari_hcft.mining.methods import METHODS
from napari_hcft.mining.outcomes import Reason
from napari_hcft.mining.projection import Projection
from napari_hcft.mining.selection import ScoredBag, Selection
from napari_hcft.progress import Progress, Stage
from napari_hcft.settings import Task
from napari_hcft.store.selection import StoredSelection
from napari_hcft.study_settings import Settings
from napari_hcft.workflow.features.tiling import TiledSlide
from napari_hcft.workflow.rounds.attempt import Attempt
from napari_hcft.workflow.rounds.bags import TrainingVerdicts, scored_bags

_SPLITS = (Split.TRAIN, Split.VAL)
_MAX_MAPPED = 20_000


def select(attempt: Attempt) -> StoredSelection:
    settings, parent = attempt.plan.settings, attempt.read_parent()
    attempt.encode(parent)
    slides = {split: attempt.roster.slides(split) for split in _SPLITS}
    verdicts = TrainingVerdicts.read(attempt.state, attempt.roster)
    bags = scored_bags(attempt, parent, verdicts, Stage.SELECT)
    trained, held_out = METHODS[settings.recipe, settings.selection.method].select(
        bags[Split.TRAIN],
        bags[Split.VAL],
        settings.task,
        settings.selection,
        iteration=parent.classifier.spec.tunings,
        seed=settings.seed,
    )
    if trained.probe:
        attempt.probes[attempt.probe_key(parent, verdicts.ids)] = trained.probe
    _warn(trained, settings)
    project = Projection.fitted(trained.pool.features[:: math.ceil(len(trained.label) / _MAX_MAPPED)])
    references = project(trained.pool.features)
    stored_ids = _stored_ids(attempt)
    tables = []
    for split, selection in zip(_SPLITS, (trained, held_out), strict=True):
        embedding, pool = project(selection.pool.features), selection.pool
        table = _table(selection, trained, slides[split], bags[split], settings.task)
        table = table.assign(**selection.opinions)
        if "doubt" not in table:
            classes = trained.pool.slide_class
            table["doubt"] = doubt(embedding, pool.slide_class, references, classes, settings.task)
        table["slide"] = table["slide"].map(stored_ids)
        tables.append(table.assign(split=split.value, map_x=embedding[:, 0], map_y=embedding[:, 1]))
    attempt.report(Progress(Stage.SELECT, 1, 1))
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
