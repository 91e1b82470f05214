"""The selection stage: from the last round's head to a table of pseudo-labelled patches."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from napari_hcft.cohort.entries import Split
from napari_hcft.metrics.scores import Floats, Scores
from napari_hcft.mining.calibration import Evidence, Yardstick, calibrated, with_lookalikes
from napari_hcft.mining.confidence import confident_count
from napari_hcft.mining.doubt import doubt
from napari_hcft.mining.outcomes import DROPPED, Reason
from napari_hcft.mining.probe import fit_probe
from napari_hcft.mining.projection import Projection
from napari_hcft.mining.rivals import bcl_confidence, select_extremes
from napari_hcft.mining.selection import (
    ALL,
    Bag,
    Rows,
    Selection,
    select_held_out,
    select_patches,
    with_ordinary,
)
from napari_hcft.progress import Progress, Stage
from napari_hcft.settings import Task
from napari_hcft.store.selection import StoredSelection
from napari_hcft.study_settings import Settings
from napari_hcft.training.head import fit_gate
from napari_hcft.training.loop import TrainingContext
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.features.tiling import TiledSlide
from napari_hcft.workflow.rounds.scoring import RoundModel
from napari_hcft.workflow.state import State

Ranking = Callable[[TiledSlide, Scores, int], tuple[np.ndarray, int]]
"""From a slide, its scores and its class to each patch's confidence, and how many to take."""

_SPLITS = (Split.TRAIN, Split.VAL)
_MAX_MAPPED = 20_000
_FALSE_SHARE_WEIGHT = 5  # Among kept positives, it varies far less than the share of suspect neighbours.


def select(state: State, roster: Roster, parent: RoundModel, context: TrainingContext) -> StoredSelection:
    settings, groups = state.settings, [roster.slides(split) for split in _SPLITS]
    # Each slide is read to take its confident patches, and then for each further step.
    passes = 2 + 2 * settings.selection.probe + settings.selection.ordinary
    total, reads = passes * sum(map(len, groups)), 0

    def read(tiled: TiledSlide, rows: Rows) -> Floats:
        nonlocal reads
        context.report(Progress(Stage.SELECT, reads, total))
        reads += 1
        return parent.features(tiled.id, rows)

    rank = _ranking(settings, roster, parent, context)
    scores = {tiled: parent.scores(tiled) for slides in groups for tiled in slides}

    def bag(tiled: TiledSlide) -> Bag:
        label = state.entries[tiled.id].label
        return Bag(label, *rank(tiled, scores[tiled], label), partial(read, tiled))

    bags = [[bag(tiled) for tiled in slides] for slides in groups]
    opinions = [[scores[tiled].log_probability for tiled in slides] for slides in groups]
    if settings.selection.method == "hcft":
        selections, false_shares = _by_hcft(bags, opinions, settings)
    else:
        with_bottom = settings.selection.method == "bcl"
        selections = [select_extremes(some, settings.task, with_bottom=with_bottom) for some in bags]
        false_shares = [np.zeros(len(each.label), np.float32) for each in selections]
    trained = selections[0]
    _warn(trained, settings)
    project = Projection.fitted(trained.pool.features[:: -(-len(trained.label) // _MAX_MAPPED)])
    witnesses = project(trained.pool.features), trained.pool.slide_class
    tables = []
    for split, slides, selection, opinion, false_share in zip(
        _SPLITS, groups, selections, opinions, false_shares, strict=True
    ):
        embedding = project(selection.pool.features)
        neighbours = doubt(embedding, selection.pool.slide_class, *witnesses, settings.task)
        suspicion = neighbours + _FALSE_SHARE_WEIGHT * false_share * (selection.label != DROPPED)
        table = _table(selection, trained, slides, split, opinion, settings.task)
        tables.append(table.assign(doubt=suspicion, map_x=embedding[:, 0], map_y=embedding[:, 1]))
    context.report(Progress(Stage.SELECT, total, total))
    return StoredSelection(pd.concat(tables, ignore_index=True), trained.first, trained.second)


def _ranking(settings: Settings, roster: Roster, parent: RoundModel, context: TrainingContext) -> Ranking:
    selection, iteration = settings.selection, parent.classifier.spec.tunings

    def hcft(tiled: TiledSlide, scores: Scores, label: int) -> tuple[np.ndarray, int]:
        return scores.confidence(label), confident_count(len(tiled), iteration, selection.base_count)

    def bcl(tiled: TiledSlide, scores: Scores, label: int) -> tuple[np.ndarray, int]:
        probability = None if scores.patch_classifier is None else scores.patch_classifier[:, label]
        confidence = bcl_confidence(scores.log_attention[:, label], probability, settings.task)
        return confidence, selection.base_count * (iteration + 1)

    if selection.method != "wsi-ft":
        return hcft if selection.method == "hcft" else bcl
    training, validation = (parent.bags(roster.slides(split)) for split in _SPLITS)
    openness = fit_gate(
        parent.classifier.encoder.width, settings.task, training, validation, settings.head, context
    )
    return lambda tiled, scores, label: (
        openness(parent.classifier.head_input(parent.features(tiled.id))),
        selection.wsi_ft_count,
    )


def _by_hcft(
    bags: list[list[Bag]], opinions: list[list[Floats]], settings: Settings
) -> tuple[list[Selection], list[Floats]]:
    """The training and the validation slides' selections, with each patch's false share."""
    task, chosen = settings.task, settings.selection
    if chosen.probe:
        probe = fit_probe(bags[0], task)
        opinions = [
            [probe.scores(bag.read_features(ALL), index) for index, bag in enumerate(bags[0])],
            [probe.scores(bag.read_features(ALL)) for bag in bags[1]],
        ]
    evidence: list[list[Evidence]] = [
        [(bag.label, scores) for bag, scores in zip(*group, strict=True)]
        for group in zip(bags, opinions, strict=True)
    ]
    if chosen.probe:
        # On a normal slide, the patches that matter are those most like a lesion.
        bags = [
            [
                replace(bag, confidence=scores[:, own] if own in task.lesions else scores[:, 1:].max(axis=1))
                for bag, (own, scores) in zip(*group, strict=True)
            ]
            for group in zip(bags, evidence, strict=True)
        ]
    trained = select_patches(bags[0], task, chosen, settings.seed)
    selections = [trained, select_held_out(bags[1], trained, task, chosen)]
    if chosen.ordinary and task.has_normal:
        selections = [with_ordinary(*pair) for pair in zip(selections, bags, strict=True)]
    # Probe and encoder have both learnt from the training slides, so the validation slides have a say too.
    yardstick = Yardstick.of(evidence if chosen.purity else evidence[:1], task)
    if chosen.probe and chosen.searching:
        selections = [
            with_lookalikes(*pair, yardstick, task) for pair in zip(selections, evidence, strict=True)
        ]
    results = [calibrated(*pair, yardstick, chosen) for pair in zip(selections, evidence, strict=True)]
    return [selection for selection, _ in results], [shares for _, shares in results]


def _warn(trained: Selection, settings: Settings) -> None:
    log = logging.getLogger(__name__)
    for index, name in enumerate(settings.task.classes):
        if settings.selection.cleaning and index not in trained.second.owners:
            log.warning("No cluster belongs to %s, so its patches were not cleaned.", name)
        if (trained.reason[trained.label == index] == Reason.BEST_OF_SLIDE).any():
            log.warning("No patch of %s stands out, so only each slide's best was kept. Review them.", name)


def _table(
    selection: Selection,
    trained: Selection,
    slides: Sequence[TiledSlide],
    split: Split,
    log_probabilities: Sequence[Floats],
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
        "split": split.value,
        "slide_class": pool.slide_class,
        "confident": pool.confident,
        "score": np.exp([log_probabilities[b][p, c] for (b, p), c in zip(places, subjects, strict=True)]),
        "first_cluster": selection.first_cluster,
        "first_distance": trained.first.distances(pool.features, selection.first_cluster),
        "second_cluster": selection.second_cluster,
        "second_distance": trained.second.distances(pool.features, selection.second_cluster),
        "label": selection.label,
        "reason": selection.reason,
    }
    return pd.DataFrame(columns)
