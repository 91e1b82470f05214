"""What verdicts are worth, from a reviewer who is simulated from the annotations and never errs.

    python benchmarks/review.py STUDY COPY --order suggested --verdicts 0 50 100 150 200 > results.jsonl
    python benchmarks/review.py STUDY COPY --order all --frozen
    python benchmarks/review.py --plot verdicts.png results.jsonl ...

STUDY comes from `accuracy.py`. It is copied, and left as it is. A quick round follows each batch of verdicts.
"""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import figures_of, show

from napari_hcft import Review, Study
from napari_hcft.slides.annotations import patch_truth
from napari_hcft.workflow.results.truth import Truth

PLOTTED = {
    "test slide AUC": "Slide AUC",
    "test alone AUC": "AUC of each patch alone",
    "whole map AUC": "Whole slides: map AUC",
}


def training_patches(study: Study) -> pd.DataFrame:
    """Every patch of the training slides, with its true class."""
    state, tables = study.state, []
    truth, stored = Truth(state), state.scores(0)
    for slide in (slide for slide, entry in state.entries.items() if entry.split == "train"):
        grid = stored.read(slide).grid
        classes = np.maximum(patch_truth(grid, truth.outlines(slide)), 0)
        table = pd.DataFrame(grid.coords, columns=["x", "y"])
        tables.append(table.assign(slide=slide, span=grid.span, truth=classes))
    return pd.concat(tables, ignore_index=True)


def judge(review: Review, places: pd.DataFrame) -> None:
    for number, some in places.groupby("truth"):
        review.judge(some, "relabel", review.task.classes[number])


def exported_positives(review: Review, patches: pd.DataFrame) -> dict[str, float]:
    """With the verdicts laid over the selection, as an export has them."""
    positives = review.patches.query("set == 'positive'").merge(patches, on=["slide", "x", "y"])
    right = np.sum(positives["label"] == positives["truth"])
    return {
        "exported purity": right / len(positives),
        "exported recall": right / np.sum(patches["truth"] > 0),
    }


def simulate(args: argparse.Namespace) -> None:
    study = Study(shutil.copytree(*args.paths, symlinks=True))
    if args.frozen:
        study.run(quick=True, redo_from=1)
    patches, done = training_patches(study), 0
    shuffled = patches.sample(frac=1, random_state=0)
    for total in [len(patches)] if args.order == "all" else args.verdicts:
        review = study.review(reviewer="simulated")
        if args.order == "suggested":
            judge(review, review.suggest(total - done)[["slide", "x", "y"]].merge(patches))
        else:
            judge(review, shuffled[done:total])
        status = study.run(1, redo_from=1) if args.full else study.run(quick=True)
        figures = figures_of(study, status.rounds[-1].round) | exported_positives(study.review(), patches)
        show({"order": args.order, "verdicts": total, **figures})
        done = total


def plot(results: list[Path], out: Path) -> None:
    """The mean over the files. Every patch's true label is the dashed line."""
    from matplotlib.figure import Figure

    table = pd.DataFrame(json.loads(line) for path in results for line in path.read_text().splitlines())
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, (column, title) in zip(figure.subplots(1, len(PLOTTED)), PLOTTED.items(), strict=True):
        for order in ("suggested", "random"):
            curve = (
                table[(table["order"] == order) | (table["verdicts"] == 0)].groupby("verdicts")[column].mean()
            )
            axes.plot(curve, marker="o", label=f"{order} patches")
        axes.axhline(
            table.loc[table["order"] == "all", column].mean(), color="grey", ls="--", label="every patch"
        )
        axes.set(title=title, xlabel="Simulated verdicts")
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(out, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", type=Path, nargs="+", help="STUDY and COPY, or the results to plot")
    parser.add_argument("--order", choices=["suggested", "random", "all"], default="suggested")
    parser.add_argument(
        "--verdicts", type=int, nargs="+", default=[0, 50, 100, 150, 200], help="running totals"
    )
    parser.add_argument("--frozen", action="store_true", help="build on round 0, without the tuned encoder")
    parser.add_argument("--full", action="store_true", help="make round 1 anew, instead of a quick round")
    parser.add_argument("--plot", type=Path, metavar="PICTURE")
    args = parser.parse_args()
    if args.plot:
        plot(args.paths, args.plot)
    else:
        simulate(args)


if __name__ == "__main__":
    main()
