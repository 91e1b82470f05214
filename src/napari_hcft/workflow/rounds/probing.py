"""The default recipe's own stages: the probe that a round starts from, and its readout. This loads torch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_hcft.cohort.entries import Split
from napari_hcft.metrics.scores import Floats
from napari_hcft.mining.calls import Readout, as_patch_classifier, fit_call, fit_head_share, lesion_maps
from napari_hcft.mining.context import neighbour_matrix
from napari_hcft.mining.linear import Linear
from napari_hcft.mining.probe import Probe, fit_probe
from napari_hcft.progress import Progress, Stage
from napari_hcft.workflow.features.tiling import TiledSlide
from napari_hcft.workflow.rounds.attempt import Attempt
from napari_hcft.workflow.rounds.bags import TrainingVerdicts, scored_bags
from napari_hcft.workflow.rounds.scoring import RoundModel


def probe_as_classifier(attempt: Attempt, parent: RoundModel) -> Linear:
    return as_patch_classifier(_probe(attempt, parent).linear, attempt.plan.settings.task)


def fit_readout(attempt: Attempt, model: RoundModel) -> None:
    """Calibrate the model's map and call, if it has a readout, and store it again.

    Only scores from frozen features are truly out of fold, since a tuned encoder has seen every training
    slide. So a readout is fitted on those, and carried over to the model on the validation slides.
    """
    classifier = model.classifier
    if not classifier.readout:
        return
    readout, before = _frozen_readout(attempt)
    slides = attempt.roster.slides(Split.VAL)
    labels, after, of_head = _labels(attempt, slides), [], []
    for tiled in slides:
        features = model.features(tiled.id)
        after.append(classifier.lesion_scores(features))
        of_head.append(classifier.head_scores(features, attempt.machines.device).slide_probability)

    old, new = np.concatenate(before).T, np.concatenate(after).T
    contexts = [
        context.carried_over(*pair) for context, *pair in zip(readout.contexts, old, new, strict=True)
    ]
    readout = replace(readout, contexts=contexts)

    of_map = [
        readout.maps_and_logits(scores, neighbour_matrix(tiled.grid.positions))[1]
        for scores, tiled in zip(after, slides, strict=True)
    ]
    head_share = fit_head_share(np.array(of_map), np.array(of_head), labels)
    classifier.readout.set(replace(readout, head_share=head_share))
    attempt.write_model(classifier)


def _frozen_readout(attempt: Attempt) -> tuple[Readout, list[Floats]]:
    """That of a probe on round 0's features, with the probe's scores of the validation slides."""
    frozen = RoundModel.read(attempt.state, attempt.state.folder.round(0), attempt.machines)
    attempt.encode(frozen)
    probe, training = _probe(attempt, frozen), attempt.roster.slides(Split.TRAIN)
    summaries = [
        lesion_maps(scores, neighbour_matrix(tiled.grid.positions), probe.map_contexts)[1]
        for scores, tiled in zip(probe.training_scores, training, strict=True)
    ]
    call = fit_call(np.array(summaries), _labels(attempt, training), attempt.plan.settings.task)
    return Readout(probe.map_contexts, call), probe.validation_scores


def _probe(attempt: Attempt, parent: RoundModel) -> Probe:
    """On the parent's features, with the verdicts as they are now."""
    verdicts = TrainingVerdicts.read(attempt.state, attempt.roster)
    key = attempt.probe_key(parent, verdicts.ids)
    if key not in attempt.probes:
        bags = scored_bags(attempt, parent, verdicts, Stage.REFIT)
        attempt.probes[key] = fit_probe(bags[Split.TRAIN], bags[Split.VAL], attempt.plan.settings.task)
        attempt.report(Progress(Stage.REFIT, 1, 1))
    return attempt.probes[key]


def _labels(attempt: Attempt, slides: Sequence[TiledSlide]) -> np.ndarray:
    return np.array([attempt.state.entries[tiled.id].label for tiled in slides])
