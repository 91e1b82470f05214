"""The parts of a report that follow from a model's calls on held-out slides, in a study or elsewhere."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from napari_hcft.errors import SlideError
from napari_hcft.exchange import figures
from napari_hcft.exchange.colours import heat_colours
from napari_hcft.exchange.heatmaps import heatmap_picture
from napari_hcft.metrics.classification import slide_metrics
from napari_hcft.metrics.diagnostic import brier_score, sensitivity_and_specificity
from napari_hcft.metrics.patches import PatchMetrics
from napari_hcft.metrics.scores import Heatmap
from napari_hcft.store.bags import ScoredSlide
from napari_hcft.workflow.results.calls import Calls
from napari_hcft.workflow.results.names import Names
from napari_hcft.workflow.state import State

ScoresOf = Callable[[str], ScoredSlide | None]

_EXAMPLES, _EXAMPLE_SIDE = 3, 640


def call_sections(
    state: State, aliases: Names, calls: Calls, scores_of: ScoresOf, heatmaps: Mapping[str, PatchMetrics]
) -> dict[str, Any]:
    """What `report_parts.html` needs."""
    task, labels, probability = state.settings.task, calls.labels, calls.probability
    patients, is_right = calls.of_patients(task), probability.argmax(axis=1) == labels
    has_several = 0 < len(patients.entries) < len(labels)
    # The surest of each, and of the right calls those with a lesion to show.
    surest = np.argsort(-probability.max(axis=1), kind="stable")
    shown = {"right": is_right & np.isin(labels, task.lesions), "wrong": ~is_right}
    return {
        "task": task,
        "rates": {task.classes[c]: sensitivity_and_specificity(labels, probability, c) for c in task.lesions},
        "brier": brier_score(labels, probability, task.lesions),
        "calibration": figures.calibration_curves(labels, probability, task),
        "by_patient": slide_metrics(patients.labels, patients.probability) if has_several else None,
        "heatmaps": heatmaps,
        "froc": any(metrics.froc for metrics in heatmaps.values()) and figures.froc_curves(heatmaps),
        "examples": {
            kind: [
                _example(state, aliases, calls, row, scores_of) for row in surest[among[surest]][:_EXAMPLES]
            ]
            for kind, among in shown.items()
        },
        "predictions": sorted(
            (aliases.slides[entry.id], task.classes[label], task.classes[call.argmax()], call.tolist())
            for entry, label, call in zip(calls.entries, labels, probability, strict=True)
        ),
    }


def _example(
    state: State, aliases: Names, calls: Calls, row: int, scores_of: ScoresOf
) -> tuple[str, Image.Image | None]:
    """The picture is left out where a slide cannot be reached, as on a copy of the study."""
    task, name, picture = state.settings.task, calls.entries[row].id, None
    label, predicted = calls.labels[row], calls.probability[row].argmax()
    shown = predicted if predicted in task.lesions else label
    if scored := scores_of(name):
        with suppress(SlideError), state.open_slide(name) as slide:
            colours, values = heat_colours(task, shown, Heatmap.PROBABILITY), scored.scores.heatmap(shown)
            title = f"Probability of {task.classes[shown]}"
            picture = heatmap_picture(slide, scored.grid, values, colours, title, _EXAMPLE_SIDE)
    said = f"{task.classes[predicted]} ({calls.probability[row].max():.0%})"
    return f"{aliases.slides[name]}: labelled {task.classes[label]}, predicted {said}", picture
