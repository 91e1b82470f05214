"""Run one study on a cohort from `make_cohort.py`, and print each round's figures.

    python benchmarks/accuracy.py COHORT STUDY --mpp 0.972 --patch-size 96 --test
    python benchmarks/accuracy.py COHORT STUDY ... --recipe paper --set tuning.max_epochs=5

Without --test the test slides are left out of the study, so that settings are chosen without them.
"""

import argparse
import json
import os
import shutil
import time
from pathlib import Path

import pandas as pd

from napari_hcft import Study
from napari_hcft.settings import listed, merged


def make(args: argparse.Namespace) -> Study:
    table = pd.read_csv(args.cohort / "labels.csv")
    if args.shuffle:
        table["label"] = table.groupby("split")["label"].transform(
            lambda c: c.sample(frac=1, random_state=0).array
        )
    args.study.mkdir(parents=True)
    table[args.test | (table["split"] != "test")].to_csv(args.study / "labels.csv", index=False)
    settings = {"patches": {"mpp": args.mpp, "size": args.patch_size}}
    for name, value in (change.split("=") for change in args.set):
        section, _, key = name.partition(".")
        settings = merged(settings, {section: {key: value} if key else value})
    classes = listed(args.classes)
    study = Study.create(
        args.study,
        slides=args.cohort / "slides",
        labels=args.study / "labels.csv",
        annotations=None if args.shuffle else args.cohort / "annotations",
        classes=classes,
        recipe=args.recipe,
        settings=settings,
        **({"task": "subtypes", "normal": classes[0]} if args.subtypes else {}),
    )
    if args.features_of:
        shutil.copytree(args.features_of / "features", args.study / "features", copy_function=os.link)
    return study


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("study", type=Path)
    parser.add_argument("--mpp", type=float, default=0.972)
    parser.add_argument("--patch-size", type=int, default=96)
    parser.add_argument("--classes", default="normal,tumor")
    parser.add_argument("--subtypes", action="store_true", help="with the first class as normal")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--set", action="append", default=[], metavar="SETTING=VALUE")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--all-rounds", action="store_true", help="test more than round 0 and the best")
    parser.add_argument("--shuffle", action="store_true", help="shuffle the slide labels within each split")
    parser.add_argument("--features-of", type=Path, metavar="STUDY", help="reuse its features, to save time")
    args = parser.parse_args()
    study, started = make(args), time.process_time()
    study.run(quick=args.quick)
    print(f"{args.study.name}: {time.process_time() - started:.0f} s of processor time", flush=True)
    evaluation = study.evaluate(all_rounds=args.all_rounds)
    for made in evaluation.rounds:
        figures = {"round": made.round, "best": made.round == evaluation.best_round}
        for split, result in (("val", made.val), ("test", made.test)):
            figures |= {f"{split} AUC": result.auc, f"{split} patch AUC": result.patch_auc} if result else {}
        figures |= vars(made.pseudo_labels) if made.pseudo_labels else {}
        print(
            json.dumps({k: round(v, 3) if isinstance(v, float) else v for k, v in figures.items()}),
            flush=True,
        )


if __name__ == "__main__":
    main()
