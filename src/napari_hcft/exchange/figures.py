"""Plots, for the report and for comparisons."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from napari_hcft.exchange.colours import NEUTRAL, label_colour
from napari_hcft.metrics.diagnostic import calibration
from napari_hcft.metrics.patches import FROC_RATES, PatchMetrics
from napari_hcft.mining.projection import Projection
from napari_hcft.progress import Epoch
from napari_hcft.settings import Task

BLUE, ORANGE = "#0072B2", "#E69F00"
# Without parse_math, a class called $a$ would be typeset, or fail to be.
_STYLE = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
}


@contextmanager
def drawing(
    picture: BytesIO, panels: int, width: float = 3.4, height: float = 2.7, **shared: bool
) -> Iterator[list[Axes]]:
    """Yields panels in a row, and then writes them to `picture` as a PNG."""
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((width * panels, height), dpi=160, layout="constrained")
        yield list(figure.subplots(1, panels, squeeze=False, **shared)[0])  # type: ignore[call-overload]
        figure.savefig(picture, format="png")


def loss_curves(stages: Mapping[str, Sequence[Epoch]]) -> bytes:
    with drawing(picture := BytesIO(), len(stages), height=2.2) as panels:
        for axes, (title, epochs) in zip(panels, stages.items(), strict=True):
            numbers = np.arange(1, len(epochs) + 1)
            axes.plot(numbers, [epoch.training_loss for epoch in epochs], color=BLUE, label="training")
            axes.plot(numbers, [epoch.validation_loss for epoch in epochs], color=ORANGE, label="validation")
            axes.set(title=title, xlabel="Epoch", ylabel="Loss")
            axes.legend()
    return picture.getvalue()


def roc_curves(truth: np.ndarray, rounds: Mapping[str, np.ndarray], task: Task) -> bytes:
    """Each lesion class against the rest, for the slide probabilities of each round."""
    with drawing(picture := BytesIO(), len(task.lesions), width=2.9) as panels:
        for axes, lesion in zip(panels, task.lesions, strict=True):
            for (title, probability), colour in zip(
                rounds.items(), (NEUTRAL, label_colour(task, lesion))[-len(rounds) :], strict=True
            ):
                sick = truth == lesion
                false, true, _ = (
                    roc_curve(sick, probability[:, lesion]) if len(set(sick)) > 1 else np.empty((3, 0))
                )
                axes.plot(false, true, color=colour, label=title)
            axes.set(title=task.classes[lesion], xlabel="1 − specificity", ylabel="Sensitivity", aspect=1)
            axes.legend(loc="lower right")
    return picture.getvalue()


def calibration_curves(truth: np.ndarray, probability: np.ndarray, task: Task) -> bytes:
    """A point's area goes with its number of slides."""
    with drawing(picture := BytesIO(), len(task.lesions), width=2.9) as panels:
        for axes, lesion in zip(panels, task.lesions, strict=True):
            said, found, counts = calibration(truth == lesion, probability[:, lesion]).T
            colour = label_colour(task, lesion)
            axes.plot([0, 1], [0, 1], color=NEUTRAL, linestyle=":")
            axes.plot(said, found, color=colour)
            axes.scatter(said, found, s=200 * counts / len(truth), color=colour)
            axes.set(title=task.classes[lesion], xlabel="Probability", ylabel="Share of slides", aspect=1)
    return picture.getvalue()


def froc_curves(heatmaps: Mapping[str, PatchMetrics]) -> bytes:
    variants = list(next(iter(heatmaps.values())).froc)
    with drawing(picture := BytesIO(), len(variants), sharey=True) as panels:
        for axes, variant in zip(panels, variants, strict=True):
            for (title, metrics), colour in zip(heatmaps.items(), (NEUTRAL, BLUE, ORANGE), strict=False):
                label = f"{title}: CPM {metrics.cpm[variant]:.3f}"
                axes.semilogx(
                    FROC_RATES, metrics.froc[variant], color=colour, label=label, drawstyle="steps-post"
                )
            axes.set_xticks(FROC_RATES[::4], [f"{rate:g}" for rate in FROC_RATES[::4]])
            axes.minorticks_off()
            axes.set(
                title=f"Finding each {variant}", xlabel="False-positive patches per slide", ylim=(0, 1.02)
            )
            axes.legend(fontsize=7)
        panels[0].set_ylabel("Sensitivity")
    return picture.getvalue()


def cdne_diagnostics(
    spread: np.ndarray, centres: np.ndarray, labels: np.ndarray, branch: int, task: Task
) -> bytes:
    """Figure 2 of the CDNE paper, for one class's branch, on the validation slides."""
    lesion = task.lesions[branch]
    negative = np.array([task.impossible(label, lesion) for label in labels])
    with drawing(picture := BytesIO(), 2) as (left, right):
        if negative.sum() > 1:
            stages = centres[:, negative, branch]
            stages = stages - stages.mean(axis=1, keepdims=True)
            project = Projection.fitted(np.concatenate(stages), 2)
            for points, title, colour in zip(
                stages, ("first epoch", "best epoch"), (NEUTRAL, label_colour(task, 0)), strict=True
            ):
                across, up = project(points).T
                left.scatter(across, up, s=12, color=colour, label=title)
            left.legend()
        left.set(
            title=f"Centres of slides without {task.classes[lesion]}", xticks=[], yticks=[], aspect="equal"
        )
        for label in np.unique(labels):
            lines = right.plot(
                np.arange(1, len(spread) + 1),
                spread[:, labels == label, branch],
                color=label_colour(task, label),
                lw=0.7,
            )
            lines[0].set_label(task.classes[label])
        right.set(title="Spread of each slide's patches", xlabel="Epoch")
        right.legend()
    return picture.getvalue()
