"""The default recipe's HC-FT: a self-trained probe finds the positives, and clusters the hard negatives."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from napari_hcft.mining.clusters import NOBODY, Clustering, Features, cluster
from napari_hcft.mining.confidence import evenly
from napari_hcft.mining.context import neighbour_matrix, sigmoid
from napari_hcft.mining.methods.base import MethodSettings
from napari_hcft.mining.outcomes import DROPPED, Reason
from napari_hcft.mining.picking import Picks, ProbedBag, pick
from napari_hcft.mining.probe import Probe, fit_probe
from napari_hcft.mining.purity import NO_CUT, Cut, choose_cut
from napari_hcft.mining.selection import Pool, ScoredBag, Selection
from napari_hcft.mining.teacher import verdict_outcomes, verdict_pull
from napari_hcft.settings import Task

# However easy the task, this share of the patches that cannot be a lesion are its hard negatives.
_HARDEST_SHARE = 0.02
_SCORES_PER_SLIDE = 2000
_CLUSTERED_COMPONENTS = 32
_MAX_CLUSTERED = 10_000


class Settings(MethodSettings):
    base_count: int = Field(20, ge=1, le=10_000)
    """The most positives, and the most normal patches, of a slide, per round and tenfold of patches."""
    clusters: int = Field(20, ge=0, le=1000)
    """The number of clusters (C). 0 means 5 for two classes, and at least 10 for more."""
    purity: float = Field(0.9, ge=0, lt=1)
    """Take positives while their mean probability is this high. 0 takes all that are likely."""

    def quota(self, patch_count: int, iteration: int) -> int:
        return max(
            1, min(patch_count, math.floor((iteration + 1) * self.base_count * math.log10(patch_count)))
        )


def select(
    training: Sequence[ScoredBag],
    validation: Sequence[ScoredBag],
    task: Task,
    settings: Settings,
    *,
    iteration: int,
    seed: int,
) -> tuple[Selection, Selection]:
    probe = fit_probe(training, validation, task)
    groups = [
        [_in_context(bag, alone, probe, task) for bag, alone in zip(bags, scores, strict=True)]
        for bags, scores in ((training, probe.training_scores), (validation, probe.validation_scores))
    ]
    cuts = {lesion: _cut(groups[0], groups[1], lesion, task, settings) for lesion in task.lesions}
    bars = np.array([_hard_negative_bar(groups[0], lesion, task) for lesion in task.lesions])
    picked = []
    for slides in groups:
        each = [pick(slide, cuts, settings.quota(len(slide.bag), iteration), task) for slide in slides]
        picked.append((_pool(slides, each, probe, task), Picks.joined(each)))
    clustering = _clustering(*picked[0], task, settings, seed)
    trained, held_out = (_judged(pool, picks, clustering, bars, task, probe) for pool, picks in picked)
    return trained, held_out


def _in_context(bag: ScoredBag, alone: Features, probe: Probe, task: Task) -> ProbedBag:
    neighbours, judged = neighbour_matrix(bag.positions), verdict_outcomes(bag.verdicts, task)
    columns = [
        context.log_odds(scores, neighbours, context.baseline(scores))
        + verdict_pull(judged, outcome, neighbours, context)
        for outcome, (scores, context) in enumerate(zip(alone.T, probe.label_contexts, strict=True), 1)
    ]
    return ProbedBag(bag, alone, np.column_stack(columns))


def _cut(
    training: Sequence[ProbedBag],
    validation: Sequence[ProbedBag],
    lesion: int,
    task: Task,
    settings: Settings,
) -> Cut:
    """No slide was scored by a probe that saw it, so all of them tell how pure the positives are."""
    column, slides = task.lesions.index(lesion), [*training, *validation]
    cut = choose_cut(
        [slide.in_context[:, column] for slide in slides if slide.bag.label == lesion],
        [slide.in_context[:, column] for slide in slides if task.impossible(slide.bag.label, lesion)],
        settings.purity,
    )
    highest = max(slide.in_context[:, column].max() for slide in training if slide.bag.label == lesion)
    return cut if highest >= cut.threshold else NO_CUT


def _hard_negative_bar(slides: Sequence[ProbedBag], lesion: int, task: Task) -> float:
    """The log-odds above which a patch alone looks like the lesion."""
    scores = [
        slide.alone[:: math.ceil(len(slide.bag) / _SCORES_PER_SLIDE), task.lesions.index(lesion)]
        for slide in slides
        if task.impossible(slide.bag.label, lesion)
    ]
    return min(0, float(np.quantile(np.concatenate(scores), 1 - _HARDEST_SHARE)))


def _pool(slides: Sequence[ProbedBag], each: Sequence[Picks], probe: Probe, task: Task) -> Pool:
    pools = []
    for index, (slide, picks) in enumerate(zip(slides, each, strict=True)):
        features = probe.projection(slide.bag.read_features(picks.patch))[:, :_CLUSTERED_COMPONENTS]
        undecided = (picks.label == DROPPED) & (picks.resembles == NOBODY)
        suspected = np.isin(picks.label, task.lesions) | undecided
        pools.append(Pool.taken(index, slide.bag, picks.patch, features, confident=suspected))
    return Pool.joined(pools)


def _clustering(pool: Pool, picks: Picks, task: Task, settings: Settings, seed: int) -> Clustering:
    """Of the patches that look like a lesion, and as many others. Each votes for its label."""
    suspect = np.isin(picks.label, task.lesions) | (picks.resembles != NOBODY)
    rows = evenly(np.flatnonzero(suspect), _MAX_CLUSTERED)
    rows = np.append(rows, evenly(np.flatnonzero(~suspect), len(rows)))
    return cluster(
        pool.features[rows],
        np.where(picks.label == DROPPED, NOBODY, picks.label)[rows],
        class_count=len(task.classes),
        cluster_count=settings.clusters,
        owner_share=0.5,
        seed=seed,
    )


def _judged(
    pool: Pool, picks: Picks, clustering: Clustering, bars: Features, task: Task, probe: Probe
) -> Selection:
    """A candidate is a hard negative if it scores as the lesion does, or lies in one of its clusters."""
    label, reason, score = picks.label.copy(), picks.reason.copy(), picks.score.copy()
    clusters, _ = clustering.nearest(pool.features)
    for lesion, bar in zip(task.lesions, bars, strict=True):
        candidate = picks.resembles == lesion
        for hard, why in (
            (candidate & (picks.resemblance >= bar), Reason.HIGH_SCORING_NEGATIVE),
            (candidate & (clustering.owners[clusters] == lesion), Reason.MINED_HARD_NEGATIVE),
        ):
            label[hard], reason[hard] = task.hard_negative(lesion), why
            score[hard] = sigmoid(picks.resemblance[hard])
    opinions = {"score": score, "doubt": picks.doubt, "expected_purity": picks.expected_purity}
    return Selection(pool, clustering, clustering, clusters, clusters, label, reason, opinions, probe)
