"""A quick round of the published methods: a patch classifier fitted to their selection. This loads torch."""

import numpy as np
import pandas as pd

from napari_hcft.execution.batch import Advance, each_slide
from napari_hcft.mining.linear import Linear, fit_linear
from napari_hcft.progress import Reporter, Stage
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.review.review import Review
from napari_hcft.workflow.rounds.gathering import check_teachable, tuning_set
from napari_hcft.workflow.rounds.scoring import RoundModel

# A person looked at the patch, and probably because the model was wrong about it.
_VERDICT_EMPHASIS = 3


def fit_on_features(
    model: RoundModel, review: Review, roster: Roster, report: Reporter
) -> tuple[Linear, pd.DataFrame]:
    """Also returns the patches that it learnt from. A place that is not tissue has no stored features."""
    patches = tuning_set(review.patches, roster).query("split == 'train'")
    groups, slides = dict(iter(patches.groupby("slide", sort=False))), roster.outcome.results

    def read(name: str, _: Advance) -> tuple[pd.DataFrame, np.ndarray]:
        rows = slides[name].grid.rows_at(groups[name][["x", "y"]].to_numpy())
        return groups[name][rows >= 0], model.features(name, rows[rows >= 0])

    results = each_slide(read, list(groups), Stage.REFIT, report).results
    taught = pd.concat([patches[:0], *(found for found, _ in results.values())])
    check_teachable(taught, review.round)
    linear = fit_linear(
        np.concatenate([features for _, features in results.values()]),
        taught["label"].to_numpy(np.intp),
        len(review.task.patch_labels),
        np.where(taught["source"] == "person", _VERDICT_EMPHASIS, 1).astype(np.float32),
    )
    return linear, taught
