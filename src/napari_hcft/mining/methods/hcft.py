"""The default recipe's HC-FT: a probe ranks the patches, and each slide keeps as many as stand out."""

from collections.abc import Sequence

from pydantic import Field

from napari_hcft.mining.calibration import Evidence, NullScores, calibrated, with_hardest_negatives
from napari_hcft.mining.methods import hcft_paper
from napari_hcft.mining.methods.base import ScoredBag
from napari_hcft.mining.probe import fit_probe
from napari_hcft.mining.selection import ALL, Bag, Selection, select_held_out, select_patches, with_ordinary
from napari_hcft.settings import Task


class Settings(hcft_paper.Settings):
    base_count: int = Field(20, ge=1, le=10_000)
    """The most patches of a slide that take its label, per round and tenfold of patches (K_0)."""
    clusters: int = Field(20, ge=0, le=1000)
    """The number of clusters (C). 0 means 5 for two classes, and at least 10 for more."""
    cleaning: bool = False
    """Drop confident patches whose cluster belongs to another class."""
    purity: float = Field(0.92, ge=0, lt=1)
    """Keep only as many of a slide's positives as can be expected to be this pure. 0 keeps them all."""


def select(
    training: Sequence[ScoredBag],
    validation: Sequence[ScoredBag],
    task: Task,
    settings: Settings,
    *,
    iteration: int,
    seed: int,
) -> tuple[Selection, Selection]:
    by_head = [bag.ranked_by(bag.confidence, settings.quota(len(bag), iteration)) for bag in training]
    probe = fit_probe(by_head, [bag.patient for bag in training], task)
    training_evidence = [
        (bag.label, probe.scores(bag.read_features(ALL), index)) for index, bag in enumerate(training)
    ]
    validation_evidence = [(bag.label, probe.scores(bag.read_features(ALL))) for bag in validation]

    def by_probe(bags: Sequence[ScoredBag], evidence: Sequence[Evidence]) -> list[Bag]:
        ranked = []
        for bag, (own, scores) in zip(bags, evidence, strict=True):
            # On a normal slide, the patches that matter are those most like a lesion.
            confidence = scores[:, own] if own in task.lesions else scores[:, 1:].max(axis=1)
            ranked.append(bag.ranked_by(confidence, settings.quota(len(bag), iteration)))
        return ranked

    # Probe and encoder have both learnt from the training slides, so the validation slides have a say too.
    null = NullScores.of([training_evidence, validation_evidence], task)

    def refined(selection: Selection, bags: Sequence[Bag], evidence: Sequence[Evidence]) -> Selection:
        if task.has_normal:
            selection = with_ordinary(selection, bags)
        if settings.searching:
            selection = with_hardest_negatives(selection, evidence, null, task)
        return calibrated(selection, evidence, null, settings.purity)

    training_bags = by_probe(training, training_evidence)
    validation_bags = by_probe(validation, validation_evidence)
    trained = select_patches(training_bags, task, settings, seed)
    held_out = select_held_out(validation_bags, trained, task, settings)
    return (
        refined(trained, training_bags, training_evidence),
        refined(held_out, validation_bags, validation_evidence),
    )
