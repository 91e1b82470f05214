"""What 200 verdicts are worth, from a reviewer simulated from the annotations.

    python benchmarks/review.py STUDY COPY [--full]

STUDY is a binary study with annotations and round 0. It is copied, and left as it is. The verdicts go to the
gallery that the Review dock opens with, in its order. A quick round, or a full one, then learns from them.
"""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from napari_hcft import Study
from napari_hcft.slides.annotations import patch_truth
from napari_hcft.workflow.results.truth import Truth

VERDICTS = 200


def true_labels(study: Study, patches: pd.DataFrame) -> pd.Series:
    truth, labels = Truth(study.state), pd.Series(0, patches.index)
    for name, some in patches.groupby("slide"):
        grid = replace(study.scores(name, 0).grid, coords=some[["x", "y"]].to_numpy())
        labels[some.index] = np.maximum(patch_truth(grid, truth.outlines(name)), 0)
    return labels


def learn(study: Study, title: str, *, quick: bool) -> None:
    study.run(1, quick=quick, redo_from=1)
    made = study.evaluate(all_rounds=True).rounds[1]
    for split, result in (("validation", made.val), ("test", made.test)):
        if result:
            print(f"{title}, {split}: AUC {result.auc:.3f}, patch AUC {result.patch_auc:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", type=Path)
    parser.add_argument("copy", type=Path)
    parser.add_argument("--full", action="store_true", help="end with a full round as well")
    args = parser.parse_args()
    study = Study(shutil.copytree(args.study, args.copy))
    learn(study, "A quick round with no verdicts", quick=True)
    review = study.review(1, reviewer="simulated")
    gallery = review.patches.query("split == 'train' and set == 'positive'")
    gallery = gallery.sort_values("doubt", ascending=False, kind="stable")
    truth = true_labels(study, gallery)
    wrong = truth != gallery["label"]
    print(f"Of {wrong.sum()} wrong labels, the first {VERDICTS} patches hold {wrong[:VERDICTS].sum()}.")
    for title, among in (("that gallery", wrong), ("its lesion patches", wrong[gallery["label"] > 0])):
        print(f"{VERDICTS} at random from {title} ({len(among)}) would hold {VERDICTS * among.mean():.1f}.")
    for row in gallery.index[:VERDICTS]:
        review.judge(gallery.loc[[row]], "relabel", review.task.classes[truth[row]])
    learn(study, "A quick round with them", quick=True)
    if args.full:
        learn(study, "A full round with them", quick=False)


if __name__ == "__main__":
    main()
