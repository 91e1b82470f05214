"""From a patch's own score to the probability that it is lesion, given its neighbours and its slide.

A patch's score is the patch classifier's log-odds of one lesion class. Nothing here needs a patch's label:
slides where the class is impossible show what noise looks like, and the class's own slides add the signal.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from napari_hcft.mining.clusters import Features, Indices

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Neighbours are weighted by a Gaussian, one patch wide. On a grid, 20 lie within reach.
_REACH, _NEIGHBOURS = 2.3, 20
# A patch without neighbours stands in for them.
_OWN_WEIGHT = 1e-3
_MAX_NEIGHBOUR_WEIGHT = 9
_MAX_NEIGHBOUR_LOG_ODDS = 25
# A slide's median that lies more standard deviations out than this is not put down to its stain.
_BASELINE_LIMIT = 2.5
_FEWEST_SUSPECTS = 10


def neighbour_matrix(positions: NDArray[np.floating]) -> "csr_array":
    """The matrix that takes the mean over each patch's neighbours. Positions are in patch sides."""
    from scipy.sparse import csr_array  # Slow to import.
    from scipy.spatial import KDTree

    count = len(positions)
    distances, found = KDTree(positions).query(positions, _NEIGHBOURS + 1, distance_upper_bound=_REACH)
    weights = np.exp(-np.square(distances, dtype=np.float32) / 2)
    weights[found == np.arange(count)[:, None]] = _OWN_WEIGHT
    weights /= weights.sum(axis=1, keepdims=True)
    present = found < count
    return csr_array(
        (weights[present], found[present], np.append(0, present.sum(axis=1).cumsum())), (count, count)
    )


def sigmoid(log_odds: NDArray[np.floating]) -> NDArray[np.floating]:
    from scipy.special import expit  # Slow to import.

    return expit(log_odds)


@dataclass(frozen=True)
class Context:
    """What has been learnt about one lesion class's scores. Model files store the fields in this order."""

    normal_score: float
    """The median score of a typical slide without the class."""
    max_baseline: float
    """How far from that a slide's stain may move its median."""
    baseline_share: float
    """How much of that move is taken off the slide's scores."""
    gap: float
    """How much higher a typical lesion patch scores."""
    neighbour_weight: float
    """How much the neighbours count, where the patch itself counts 1."""
    slope: float = 1
    intercept: float = 0

    def baseline(self, scores: Features) -> float:
        """How much higher than usual a slide scores throughout, given a fair sample of its scores."""
        return float(np.clip(np.median(scores) - self.normal_score, -self.max_baseline, self.max_baseline))

    def log_odds(self, scores: Features, neighbours: "csr_array", baseline: float | Features) -> Features:
        own = (scores - self.normal_score - self.baseline_share * baseline) / self.gap
        # Each neighbour's say is bounded. So a tiny lesion is not averaged away, nor a large one spread.
        support = neighbours @ sigmoid(4 * (own - 0.5))
        return self.slope * (own + self.neighbour_weight * support) + self.intercept

    def carried_over(self, before: Features, after: Features) -> "Context":
        """The context for another classifier, given what each makes of the same patches.

        Two levels are matched: that of as many of the highest scores as looked like lesion before, and the
        median of the rest.
        """
        suspects = max(_FEWEST_SUSPECTS, int(np.sum(before > self.normal_score + self.gap / 2)))
        ends = []
        for scores in (np.sort(before), np.sort(after)):
            others = scores[:-suspects] if suspects < len(scores) else scores[:1]
            ends.append((np.median(others), scores[-suspects:].mean()))
        (old_low, old_high), (new_low, new_high) = ends
        scale = float((new_high - new_low + 1e-6) / (old_high - old_low + 1e-6))
        normal_score = float(new_low + scale * (self.normal_score - old_low))
        return replace(
            self, normal_score=normal_score, max_baseline=scale * self.max_baseline, gap=scale * self.gap
        )


@dataclass(frozen=True)
class Layout:
    """Where the patches of several slides lie, one row each, slide after slide."""

    slide: Indices
    neighbours: "csr_array"
    weight: Features
    """The share of its slide that each patch stands for."""
    fair: NDArray[np.bool_]
    """Which patches make up a fair sample of their slide."""

    def per_slide(self, values: Features) -> list[Features]:
        """Each slide's fair sample of the values."""
        starts = np.flatnonzero(np.diff(self.slide[self.fair])) + 1
        return np.split(values[self.fair], starts)

    def log_odds(self, context: Context, scores: Features) -> Features:
        baselines = np.array([context.baseline(some) for some in self.per_slide(scores)], np.float32)
        return context.log_odds(scores, self.neighbours, baselines[self.slide])


def fit_context(
    scores: Features,
    layout: Layout,
    *,
    with_lesion: NDArray[np.bool_],
    without: NDArray[np.bool_],
    lesion_score: float,
    baseline_share: float,
) -> Context:
    """Learn from out-of-fold scores. Its log-odds are those of a patch on a slide that has the lesion.

    `with_lesion` and `without` mark slides, and `lesion_score` is the typical score of a lesion patch.
    """
    slides = layout.per_slide(scores)
    normal = [slides[index] for index in np.flatnonzero(without)]
    medians = np.array([np.median(some) for some in normal])
    noise = np.sqrt(np.mean([some.var() for some in normal]))
    gap = float(max(lesion_score - medians.mean(), 1.5 * noise, 1e-6))
    # A patch's own evidence grows with the square of its signal-to-noise ratio. Its neighbours' does not.
    most_weight = float(_MAX_NEIGHBOUR_LOG_ODDS * (noise / gap) ** 2)
    context = Context(
        normal_score=float(medians.mean()),
        max_baseline=float(_BASELINE_LIMIT * medians.std()),
        baseline_share=baseline_share,
        gap=gap,
        neighbour_weight=min(_neighbour_weight(scores, layout, with_lesion, without), most_weight),
    )
    used = (with_lesion | without)[layout.slide]
    slope, intercept = _calibration(
        layout.log_odds(context, scores)[used], with_lesion[layout.slide][used], layout.weight[used]
    )
    # A lesion's normal border also stands out from slides without one, and must not pass for lesion.
    lowest_threshold = 0.5 + 0.25 * context.neighbour_weight
    return replace(context, slope=slope, intercept=min(intercept, -slope * lowest_threshold))


def _neighbour_weight(
    scores: Features, layout: Layout, with_lesion: NDArray[np.bool_], without: NDArray[np.bool_]
) -> float:
    """By a Wiener filter: the mix of a patch's score and its neighbours' that best predicts its signal.

    The signal's covariance is what slides with the lesion have beyond those without. If the coordinates are
    made up, neighbours share none of it, and get no weight.
    """
    pairs = layout.per_slide(np.column_stack([scores, layout.neighbours @ scores]))
    covariances = np.array([np.cov(pair.T, bias=True) for pair in pairs])
    total, noise = covariances[with_lesion].mean(axis=0), covariances[without].mean(axis=0)
    own, neighbours = np.linalg.lstsq(total, (total - noise)[0], rcond=1e-4)[0]
    if neighbours <= 0:
        return 0
    return float(neighbours / max(own, neighbours / _MAX_NEIGHBOUR_WEIGHT))


def _calibration(
    values: Features, on_lesion_slide: NDArray[np.bool_], weight: Features
) -> tuple[float, float]:
    """The slope and intercept that turn values into log-odds, by positive-unlabelled learning.

    A value is denser on the lesion's slides than on the others by a factor of c * (1 + odds), where c is the
    share of their patches that are normal. So the odds can be fitted by telling the two kinds of slide apart.
    """
    from scipy.optimize import minimize  # Slow to import.

    weight = weight / np.where(on_lesion_slide, weight[on_lesion_slide].sum(), weight[~on_lesion_slide].sum())
    mean = np.sum(weight * values * ~on_lesion_slide, dtype=float)
    spread = np.sqrt(np.sum(weight * (values - mean) ** 2 * ~on_lesion_slide)) + 1e-6
    standard = (values - mean) / spread

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, intercept, log_normal_share = parameters
        log_odds = slope * standard + intercept
        log_ratio = log_normal_share + np.logaddexp(0, log_odds)
        loss = weight @ (np.logaddexp(0, log_ratio) - on_lesion_slide * log_ratio)
        errors = weight * (sigmoid(log_ratio) - on_lesion_slide)
        lesion_errors = errors * sigmoid(log_odds)
        return loss, np.array([lesion_errors @ standard, lesion_errors.sum(), errors.sum()])

    # The bounds keep the fit finite where the slides are told apart perfectly, or not at all.
    bounds = [(1, 4), (-40, 10), (-3, 0)]
    options = {"ftol": 1e-10, "gtol": 1e-8}
    fit = minimize(
        loss_and_gradient, [2, -5, -0.1], jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    slope, intercept, _ = fit.x
    return float(slope / spread), float(intercept - slope * mean / spread)
