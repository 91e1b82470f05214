"""The default recipe's HC-FT: a self-trained probe finds the positives, and clusters the hard negatives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from napari_hcft.mining.clusters import NOBODY, Clustering, Features, Indices, cluster
from napari_hcft.mining.confidence import evenly, most_confident
from napari_hcft.mining.context import neighbour_matrix, sigmoid
from napari_hcft.mining.methods.base import MethodSettings
from napari_hcft.mining.outcomes import DROPPED, Reason
from napari_hcft.mining.probe import Probe, fit_probe
from napari_hcft.mining.purity import Cut, choose_cut
from napari_hcft.mining.selection import Pool, ScoredBag, Selection
from napari_hcft.mining.teacher import UNLIKELY, verdict_outcomes, verdict_pull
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


@dataclass(frozen=True)
class _Slide:
    bag: ScoredBag
    alone: Features
    """Patches by lesion classes: the log-odds of each patch alone."""
    in_context: Features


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
    # No slide was scored by a probe that saw it, so all of them tell how pure the positives are.
    cuts = {lesion: _cut([*groups[0], *groups[1]], lesion, task, settings) for lesion in task.lesions}
    bars = np.array([_hard_negative_bar(groups[0], lesion, task) for lesion in task.lesions])
    picked = []
    for slides in groups:
        each = [_pick(slide, cuts, settings.quota(len(slide.bag), iteration), task) for slide in slides]
        picked.append((_pool(slides, each, probe), np.concatenate(each)))
    clustering = _clustering(*picked[0], task, settings, seed)
    trained, held_out = (_judged(pool, picks, clustering, bars, task, probe) for pool, picks in picked)
    return trained, held_out


def _in_context(bag: ScoredBag, alone: Features, probe: Probe, task: Task) -> _Slide:
    neighbours, judged = neighbour_matrix(bag.positions), verdict_outcomes(bag.verdicts, task)
    columns = [
        context.log_odds(scores, neighbours, context.baseline(scores))
        + verdict_pull(judged, outcome, neighbours, context)
        for outcome, (scores, context) in enumerate(zip(alone.T, probe.label_contexts, strict=True), 1)
    ]
    return _Slide(bag, alone, np.column_stack(columns))


def _cut(slides: Sequence[_Slide], lesion: int, task: Task, settings: Settings) -> Cut:
    column = task.lesions.index(lesion)
    return choose_cut(
        [slide.in_context[:, column] for slide in slides if slide.bag.label == lesion],
        [slide.in_context[:, column] for slide in slides if task.impossible(slide.bag.label, lesion)],
        settings.purity,
    )


def _hard_negative_bar(slides: Sequence[_Slide], lesion: int, task: Task) -> float:
    """The log-odds above which a patch alone looks like the lesion."""
    scores = [
        slide.alone[:: math.ceil(len(slide.bag) / _SCORES_PER_SLIDE), task.lesions.index(lesion)]
        for slide in slides
        if task.impossible(slide.bag.label, lesion)
    ]
    return min(0, float(np.quantile(np.concatenate(scores), 1 - _HARDEST_SHARE)))


# One row for each patch that is taken from a slide.
_PICK = np.dtype(
    [
        ("patch", np.intp),
        ("label", np.intp),
        ("reason", np.intp),
        ("resembles", np.intp),  # For a candidate hard negative, the lesion class. Otherwise NOBODY.
        ("resemblance", np.float32),
        ("score", np.float32),
        ("doubt", np.float32),
        ("expected_purity", np.float32),
    ]
)


def _pick(slide: _Slide, cuts: dict[int, Cut], quota: int, task: Task) -> np.ndarray:
    """A slide's positives, its most doubtful patches, its candidate hard negatives and its normal patches."""
    own, lesions = slide.bag.label, np.array(task.lesions)
    possible = np.array([not task.impossible(own, lesion) for lesion in lesions])
    probability = sigmoid(slide.in_context)
    picks = np.zeros(len(slide.bag), _PICK)
    picks["patch"], picks["label"], picks["resembles"] = np.arange(len(picks)), DROPPED, NOBODY
    picks["reason"], picks["score"] = Reason.UNREMARKABLE, 1 - probability.max(axis=1)
    taken, free = np.zeros(len(picks), bool), np.ones(len(picks), bool)

    if task.has_normal:
        normal = (probability[:, possible] < UNLIKELY).all(axis=1)
        picks["label"][normal], picks["reason"][normal] = 0, Reason.UNLIKELY if own else Reason.ORDINARY
        taken[evenly(np.flatnonzero(normal), quota)] = True

    if own in task.lesions:
        column, cut = task.lesions.index(own), cuts[own]
        likely, alone = probability[:, column], sigmoid(slide.alone[:, column])
        # A verdict teaches most where the label is unsure, and the patch classifier would be wrong about it.
        picks["doubt"] = 4 * likely * (1 - likely) * (likely * (1 - alone) + (1 - likely) * alone)
        picks["score"] = np.where(picks["label"] == 0, 1 - likely, likely)
        if np.isfinite(cut.threshold):
            positives, reason = (
                np.flatnonzero(slide.in_context[:, column] >= cut.threshold),
                Reason.STANDS_OUT,
            )
        else:
            positives, reason = most_confident(slide.in_context[:, column], 1), Reason.BEST_OF_SLIDE
        picks["label"][positives], picks["reason"][positives] = own, reason
        picks["expected_purity"][positives] = cut.expected_purity
        free[positives] = False
        taken[positives] = False
        taken[evenly(positives, quota)] = True
        taken[_best(picks["doubt"], free, quota // 4)] = True

    if not possible.all():
        impossible = slide.alone[:, ~possible]
        candidates = _best(impossible.max(axis=1), free, math.ceil(quota / 3))
        picks["resembles"][candidates] = lesions[~possible][impossible[candidates].argmax(axis=1)]
        picks["resemblance"] = impossible.max(axis=1)
        taken[candidates] = True
    return picks[taken]


def _best(values: Features, among: np.ndarray, count: int) -> Indices:
    rows = np.flatnonzero(among)
    return rows[most_confident(values[rows], count)]


def _pool(slides: Sequence[_Slide], each: Sequence[np.ndarray], probe: Probe) -> Pool:
    pools = []
    for index, (slide, picks) in enumerate(zip(slides, each, strict=True)):
        features = probe.projection(slide.bag.read_features(picks["patch"]))[:, :_CLUSTERED_COMPONENTS]
        suspected = (picks["label"] != 0) & (picks["resembles"] == NOBODY) | (picks["expected_purity"] > 0)
        pools.append(Pool.taken(index, slide.bag, picks["patch"], features, confident=suspected))
    return Pool.joined(pools)


def _clustering(pool: Pool, picks: np.ndarray, task: Task, settings: Settings, seed: int) -> Clustering:
    """Of the patches that look like a lesion, and as many others. Each votes for its label."""
    suspect = np.isin(picks["label"], task.lesions) | (picks["resembles"] != NOBODY)
    rows = evenly(np.flatnonzero(suspect), _MAX_CLUSTERED)
    rows = np.append(rows, evenly(np.flatnonzero(~suspect), len(rows)))
    return cluster(
        pool.features[rows],
        np.where(picks["label"] == DROPPED, NOBODY, picks["label"])[rows],
        class_count=len(task.classes),
        cluster_count=settings.clusters,
        owner_share=0.5,
        seed=seed,
    )


def _judged(
    pool: Pool, picks: np.ndarray, clustering: Clustering, bars: Features, task: Task, probe: Probe
) -> Selection:
    """A candidate is a hard negative if it scores as the lesion does, or lies in one of its clusters."""
    label, reason, score = picks["label"].copy(), picks["reason"].copy(), picks["score"].copy()
    clusters, _ = clustering.nearest(pool.features)
    for lesion, bar in zip(task.lesions, bars, strict=True):
        candidate = picks["resembles"] == lesion
        for hard, why in (
            (candidate & (picks["resemblance"] >= bar), Reason.HIGH_SCORING_NEGATIVE),
            (candidate & (clustering.owners[clusters] == lesion), Reason.MINED_HARD_NEGATIVE),
        ):
            label[hard], reason[hard] = task.hard_negative(lesion), why
            score[hard] = sigmoid(picks["resemblance"][hard])
    opinions = {"score": score, "doubt": picks["doubt"], "expected_purity": picks["expected_purity"]}
    return Selection(pool, clustering, clustering, clusters, clusters, label, reason, opinions, probe)
