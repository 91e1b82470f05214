"""The short account that goes with every set of exported patches."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from napari_hcft.cohort.entries import Split
from napari_hcft.exchange.patches import label_names
from napari_hcft.files import write_text
from napari_hcft.workflow.results.evaluation import expected_purity
from napari_hcft.workflow.review.review import Review
from napari_hcft.workflow.review.selection import current_selection
from napari_hcft.workflow.state import State

_SOURCES = {
    "model": "by the model alone",
    "person": "by a verdict on the patch",
    "region": "by a drawn region",
    "bulk": "by a verdict on many patches at once",
    "outline": "by an outline",
    "disputed": "left unsure, because reviewers disagree",
}


def write_data_card(path: Path, state: State, review: Review, written: pd.DataFrame) -> None:
    """It is plain text, and names no slide, patient, reviewer or folder."""
    folder = state.folder.round(review.round)
    plan = folder.find_plan()
    assert plan
    settings, task = plan.settings, review.task
    selected = current_selection(state, folder, plan).patches
    expected = expected_purity(selected[selected["split"] == Split.TRAIN], task)
    audit = review.audit()
    sections = {
        "Contents": [
            f"{len(written):,} patches of {review.patch_size} pixels. manifest.csv has a row for each.",
            f"From {written['slide'].nunique():,} slides of {written['patient'].nunique():,} patients.",
            f"By label: {_counts(label_names(written, task))}.",
            f"By split: {_counts(written['split'])}.",
        ],
        "Provenance": [
            f"Exported on {datetime.now(UTC):%Y-%m-%d} by napari-hcft {version('napari-hcft')}.",
            f"{task.summary}.",
            f"Selected in round {review.round}, with the {settings.recipe} recipe, the method "
            f"{settings.selection.method}, the encoder {Path(settings.encoder.name).name} "
            f"and seed {settings.seed}.",
            f"Labelled: {_counts(_SOURCES[source] for source in written['source'])}.",
        ],
        "Purity of the model's own labels, on all training slides": [
            f"Expected: {expected:.0%} of the positives are right. This is the model's own estimate.",
            "Audited, by blinded verdicts on a random sample:" if audit else "Audited: no.",
            *(f"  {label.summary}" for label in (audit.labels if audit else ())),
        ],
    }
    paragraphs = ["\n  ".join([title, *lines]) for title, lines in sections.items()]
    write_text(path, "\n\n".join(["Data card", *paragraphs, "For research only, and not for diagnosis.\n"]))


def _counts(values: Iterable[str]) -> str:
    return "; ".join(f"{count:,} {value}" for value, count in Counter(values).most_common())
