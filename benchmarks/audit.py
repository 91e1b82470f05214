"""How often an audit's 95% intervals hold the true purity, with verdicts simulated from the annotations.

    python benchmarks/audit.py STUDY --sizes 50 200 --audits 1000

STUDY comes from `accuracy.py`, and is left as it is.
"""

import argparse
from functools import cache

import numpy as np
from review import training_patches

from napari_hcft import Study
from napari_hcft.metrics.intervals import share_interval
from napari_hcft.workflow.review.agreement import NO_LESION
from napari_hcft.workflow.review.audit import audit_sample, is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("--round", type=int, default=1)
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 200])
    parser.add_argument("--audits", type=int, default=1000)
    options = parser.parse_args()
    study, rng, interval_of = Study(options.study), np.random.default_rng(0), cache(share_interval)
    review = study.review(options.round)
    patches = review.patches.query("split == 'train' and source == 'model' and model_label >= 0")
    patches = patches[["slide", "x", "y", "split", "source", "model_label"]].merge(training_patches(study))
    pairs = zip(patches["model_label"], patches["truth"], strict=True)
    patches["right"] = [is_right(label, truth or NO_LESION, review.task) for label, truth in pairs]
    patches = patches[["split", "source", "model_label", "right"]].astype(
        {"split": "category", "source": "category"}
    )
    for size in options.sizes:
        samples = (audit_sample(patches, size, rng) for _ in range(options.audits))
        counts = [sample.groupby("model_label")["right"].agg(["sum", "size"]) for sample in samples]
        for label, right in patches.groupby("model_label")["right"]:
            low, high = np.transpose([interval_of(*map(int, each.loc[label])) for each in counts])
            covered = np.mean((low <= right.mean()) & (right.mean() <= high))
            print(
                f"audit of {size}: {review.task.patch_labels[label]}: {len(right)} patches, "
                f"purity {right.mean():.3f}, covered {covered:.3f}, width {np.mean(high - low):.3f}"
            )


if __name__ == "__main__":
    main()
