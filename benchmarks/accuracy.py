"""Run one study on a cohort from `make_breast.py` or `make_cohort.py`, and print its figures as JSON lines.

    python benchmarks/accuracy.py breast STUDY --mpp 4 --patch-size 50 --test
    python benchmarks/accuracy.py pcam STUDY --recipe paper --set tuning.max_epochs=5

Without --test the test slides are left out of the study, so that settings are chosen without them. With it,
the slides in COHORT/whole join the study as test slides, and are scored apart from the rest.
"""

import argparse
import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd

from napari_hcft import Study
from napari_hcft.metrics.classification import mean_auc, slide_metrics
from napari_hcft.metrics.patches import froc
from napari_hcft.settings import listed, merged
from napari_hcft.slides.annotations import patch_truth
from napari_hcft.workflow.lesions import find_lesions
from napari_hcft.workflow.results.evaluation import pseudo_labels
from napari_hcft.workflow.results.truth import Truth

WHOLE = "whole_"
# The recipe's settings were chosen with these whole slides in view.
SEEN = {f"{WHOLE}{patient}" for patient in (8863, 8865, 8867, 8914)}
TINY_LESION_PATCHES = 6


def gather_cohort(args: argparse.Namespace) -> Path:
    """Link the cohort's files into the study's folder, and write the label table that the options ask for."""
    folder, tables = args.study / "cohort", []
    sources = {"": args.cohort}
    if args.test and (args.cohort / "whole").exists():
        sources[WHOLE] = args.cohort / "whole"
    for prefix, source in sources.items():
        table = pd.read_csv(source / "labels.csv", dtype=str)
        table = table[args.test | (table["split"] != "test")]
        for kind in ("slides", "annotations"):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            for path in (source / kind).iterdir():
                if path.stem in table["slide_id"].array:
                    (folder / kind / f"{prefix}{path.name}").symlink_to(path.resolve())
        tables.append(table.assign(slide_id=prefix + table["slide_id"]))
    table = pd.concat(tables, ignore_index=True)
    if args.shuffle is not None:
        labels = table.groupby("split")["label"]
        table["label"] = labels.transform(lambda each: each.sample(frac=1, random_state=args.shuffle).array)
    table.to_csv(folder / "labels.csv", index=False)
    return folder


def make(args: argparse.Namespace) -> Study:
    cohort, classes = gather_cohort(args), listed(args.classes)
    settings = {"patches": {"mpp": args.mpp, "size": args.patch_size}}
    for name, value in (change.split("=") for change in args.set):
        section, _, key = name.partition(".")
        settings = merged(settings, {section: {key: value} if key else value})
    study = Study.create(
        args.study,
        slides=cohort / "slides",
        labels=cohort / "labels.csv",
        annotations=cohort / "annotations" if args.shuffle is None else None,
        classes=classes,
        recipe=args.recipe,
        settings=settings,
        **({"task": "subtypes", "normal": classes[0]} if args.subtypes else {}),
    )
    if args.features_of:
        shutil.copytree(args.features_of / "features", args.study / "features", copy_function=os.link)
    return study


def map_figures(study: Study, number: int, slides: list[str], truth: Truth) -> dict[str, float]:
    """Of the default map and of each patch alone, pooled over the slides."""
    task, stored = study.settings.task, study.state.scores(number)
    scored = [stored.read(slide) for slide in slides]
    known = [
        patch_truth(each.grid, truth.outlines(slide)) for slide, each in zip(slides, scored, strict=True)
    ]
    labels, figures = np.concatenate(known), {}
    for name, kind in (("map", None), ("alone", "patch-classifier" if number else "probability")):
        maps = [
            np.column_stack([s.scores.heatmap(c, kind) for c in range(len(task.classes))]) for s in scored
        ]
        figures[f"{name} AUC"] = mean_auc(labels, np.concatenate(maps), task.lesions)
        alarms = [each[:, task.lesions].max(axis=1) for each in maps]
        painted, lesion = np.concatenate(alarms) > 0.5, labels >= 0
        figures[f"{name} Dice"] = 2 * np.sum(painted & lesion) / (painted.sum() + lesion.sum())
        lesions = [alarm[each >= 0] for alarm, each in zip(alarms, known, strict=True)]
        if tiny := [each.max() for each in lesions if 0 < len(each) <= TINY_LESION_PATCHES]:
            curve = froc(np.array(tiny), np.concatenate(alarms)[~lesion], len(slides))
            figures[f"{name} tiny CPM"] = curve[::4].mean()
    return figures


def area_error(study: Study, number: int, slides: list[str], truth: Truth) -> float:
    """The median over slides of the error in their lesions' area, relative to what is outlined."""
    errors, stored = [], study.state.scores(number)
    for slide in slides:
        scored = stored.read(slide)
        found = sum(lesion.area_mm2 for lesion in find_lesions(scored, study.settings.task))
        outlined = (
            sum(area.area for area in truth.outlines(slide).values()) * (scored.grid.slide_mpp / 1000) ** 2
        )
        errors.append(abs(found / outlined - 1))
    return float(np.median(errors))


def figures_of(study: Study, number: int) -> dict[str, object]:
    """A round's figures on each group of slides that it has scored."""
    state, status = study.state, study.status()
    truth, stored = Truth(state), state.scores(number)
    whole = [slide for slide in state.entries if slide.startswith(WHOLE)]
    groups = {
        split: [
            slide for slide, entry in state.entries.items() if entry.split == split and slide not in whole
        ]
        for split in ("val", "test")
    }
    groups |= {"whole": whole, "unseen whole": [slide for slide in whole if slide not in SEEN]}
    figures: dict[str, object] = {"round": number, "best": number == status.best_round}
    for group, slides in groups.items():
        if not slides or not all(map(stored.probability, slides)):
            continue
        found = map_figures(study, number, slides, truth) if state.config.annotations else {}
        if "whole" not in group:
            labels = np.array([state.entries[slide].label for slide in slides])
            calls = slide_metrics(labels, np.array([stored.probability(slide) for slide in slides]))
            found |= {"slide AUC": calls.auc, "accuracy": calls.accuracy, "loss": calls.loss}
        elif state.config.annotations:
            found["area error"] = area_error(study, number, slides, truth)
        figures |= {f"{group} {name}": value for name, value in found.items()}
    if chosen := pseudo_labels(state, status.rounds[number], truth):
        figures |= vars(chosen)
    return figures


def show(figures: dict[str, object]) -> None:
    rounded = {
        name: round(value, 3) if isinstance(value, float) else value for name, value in figures.items()
    }
    print(json.dumps(rounded), flush=True)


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
    parser.add_argument("--shuffle", type=int, metavar="SEED", help="shuffle the labels within each split")
    parser.add_argument("--features-of", type=Path, metavar="STUDY", help="reuse its features, to save time")
    args = parser.parse_args()
    study = Study(args.study) if (args.study / "study.toml").exists() else make(args)
    started = time.process_time()
    status = study.run(quick=args.quick)
    show({"study": args.study.name, "processor seconds": round(time.process_time() - started)})
    for made in status.rounds:
        show(figures_of(study, made.round))


if __name__ == "__main__":
    main()
