"""Gathering what a study's report shows."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from napari_hcft.cohort.entries import Split
from napari_hcft.errors import HcftError, SlideError
from napari_hcft.exchange import figures
from napari_hcft.exchange.colours import heat_colours, label_colour
from napari_hcft.exchange.heatmaps import heatmap_picture
from napari_hcft.exchange.report import write_page
from napari_hcft.metrics.scores import Heatmap
from napari_hcft.settings import Section
from napari_hcft.store.rounds import Plan, Record, RoundFolder, Step
from napari_hcft.store.scores import RoundScores
from napari_hcft.workflow.best_round import truth_for
from napari_hcft.workflow.results.evaluation import Evaluation
from napari_hcft.workflow.results.names import Names
from napari_hcft.workflow.review.selection import current_selection
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import RoundStatus, Status

_TITLE_END = b"HC-FT report</title>"
_MISTAKES, _MISTAKE_SIDE = 6, 640
_TYPICAL_ACROSS, _TYPICAL_SIDE = 3, 96


def check_report_path(path: Path) -> None:
    """A report replaces only a report."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise HcftError(f"{path}: a report is a web page, so its name must end in .html.")
    if path.exists():
        with path.open("rb") as file:
            if _TITLE_END not in file.read(4096):
                raise HcftError(f"{path}: exists, and is not one of our reports. Choose another name.")


def write_report(path: Path, state: State, status: Status, evaluation: Evaluation, aliases: Names) -> None:
    """Pictures of tissue are left out where a slide cannot be reached, as on a copy of the study."""
    best, task = status.rounds[evaluation.best_round], state.settings.task
    if best.record.plan.settings.task != task:
        raise HcftError(
            f"{state.folder.path}: its rounds were made for other classes. Run it with --redo-from 0."
        )
    split = Split.TEST if evaluation.rounds[best.round].test else Split.VAL
    shown = [evaluation.rounds[number] for number in sorted({0, best.round})]
    results = {made.round: getattr(made, split) for made in shown if getattr(made, split)}
    predictions = {number: state.scores(number) for number in results}
    labels = truth_for(state, task, state.unseen(best.record, split))
    names = [name for name in labels if all(scored.probability(name) for scored in predictions.values())]
    if not (names and best.round in results):
        raise HcftError(
            f"{state.folder.path}: has no held-out slide left to report on. Run it with --redo-from 0."
        )
    truth = np.array([labels[name] for name in names])
    probabilities = {
        f"Round {n}": np.array([scored.probability(name) for name in names])
        for n, scored in predictions.items()
    }
    heatmaps = {
        f"Round {n}, {kind}": metrics
        for n, result in results.items()
        for kind, metrics in (result.patches or {}).items()
    }
    outdated = [
        f"Round {made.round} is outdated: its slides, labels, settings or verdicts have changed."
        for made in status.rounds
        if made.outdated
    ]
    write_page(
        path,
        name="Study" if aliases.hidden else state.folder.path.name,
        task=task,
        counts=", ".join(f"{len(state.in_splits(each))} {each}" for each in Split) + " slides",
        warnings=outdated
        + [f"The slide {aliases.slides[name]} could not be used." for name in status.failures],
        evaluation=evaluation,
        shown=results[best.round],
        shown_split="test" if split == Split.TEST else "validation",
        roc=figures.roc_curves(truth, probabilities, task),
        heatmaps=heatmaps,
        froc=any(metrics.froc for metrics in heatmaps.values()) and figures.froc_curves(heatmaps),
        mistakes=_mistakes(
            state, aliases, predictions[best.round], names, truth, probabilities[f"Round {best.round}"]
        ),
        rounds=[_round(state, made) for made in status.rounds],
        methods=_methods(best.record),
    )


def _mistakes(
    state: State,
    aliases: Names,
    scores: RoundScores,
    names: list[str],
    truth: np.ndarray,
    probability: np.ndarray,
) -> list[tuple[str, Image.Image | None]]:
    task, predicted, worst = state.settings.task, probability.argmax(axis=1), []
    for index in [i for i in np.argsort(-probability.max(axis=1)) if predicted[i] != truth[i]][:_MISTAKES]:
        name, picture = names[index], None
        shown = predicted[index] if predicted[index] in task.lesions else truth[index]
        if not (scored := scores.read(name)):
            continue
        with suppress(SlideError), state.open_slide(name) as slide:
            colours = heat_colours(task, shown, Heatmap.PROBABILITY)
            title = f"Probability of {task.classes[shown]}"
            picture = heatmap_picture(
                slide, scored.grid, scored.scores.heatmap(shown), colours, title, _MISTAKE_SIDE
            )
        said = f"{task.classes[predicted[index]]} ({probability[index].max():.0%})"
        worst.append(
            (f"{aliases.slides[name]}: labelled {task.classes[truth[index]]}, predicted {said}", picture)
        )
    return worst


def _round(state: State, made: RoundStatus) -> dict[str, Any]:
    folder, tuning, task = state.folder.round(made.round), made.record.tuning, made.record.plan.settings.task
    losses = ({"Encoder": tuning.epochs} if tuning else {}) | {"Head": made.record.head.epochs}
    plots = [] if made.record.quick else [figures.loss_curves(losses)]
    if folder.cdne.exists():
        with np.load(folder.cdne) as arrays:
            plots += [
                figures.cdne_diagnostics(**arrays, branch=branch, task=task)
                for branch in range(len(task.lesions))
            ]
    has_clusters = task == state.settings.task and folder.has_result_of(Step.SELECT)
    summary = "The encoder was frozen."
    if tuning:
        learnt = "A quick round: the patch classifier alone was fitted" if made.record.quick else "Tuned"
        verdicts = f"{len(tuning.verdicts)} single or bulk verdict(s)" if tuning.verdicts else "no verdicts"
        summary = f"{learnt} on {tuning.summary} patches, with {verdicts}."
    return {
        "number": made.round,
        "summary": summary,
        "plots": plots,
        "clusters": _clusters(state, folder, made.record.plan) if has_clusters else [],
    }


def _clusters(state: State, folder: RoundFolder, plan: Plan) -> list[tuple[str, str, Image.Image | None]]:
    selection, task, cards = current_selection(state, folder, plan), plan.settings.task, []
    for cluster, members in selection.patches.query("split == 'train'").groupby("second_cluster"):
        (label, count), sheet = next(iter(members["label"].value_counts().items())), None
        for place, patch in enumerate(members.nsmallest(_TYPICAL_ACROSS**2, "second_distance").itertuples()):
            with suppress(HcftError), state.open_slide(patch.slide) as slide:
                pixels = slide.read_patches([patch.x, patch.y], patch.span, _TYPICAL_SIDE - 2)[0]
                sheet = sheet or Image.new("RGB", (_TYPICAL_ACROSS * _TYPICAL_SIDE,) * 2, "white")
                sheet.paste(
                    Image.fromarray(slide.for_display(pixels)),
                    (place % _TYPICAL_ACROSS * _TYPICAL_SIDE, place // _TYPICAL_ACROSS * _TYPICAL_SIDE),
                )
        caption = f"#{cluster + 1}: {count} of {len(members)} {task.label_name(label)}"
        cards.append((label_colour(task, label), caption, sheet))
    return cards


def _methods(record: Record) -> dict[str, str]:
    """Folders on this machine are not the reader's business, so only files' own names are given."""

    def described(section: Section) -> str:
        values = {
            name: Path(value).name if name in ("name", "weights") and value else value
            for name, value in section
        }
        unused = () if values.get("auxiliary") == "cdne" else ("cdne_",)
        return ", ".join(
            f"{name} = {' / '.join(value) if isinstance(value, tuple) else value}"
            for name, value in values.items()
            if value is not None and not name.startswith(unused)
        )

    settings = record.plan.settings
    sections = {name.capitalize(): described(value) for name, value in settings if isinstance(value, Section)}
    if settings.encoder.imported_width:
        sections["Patches"] = "As in the imported feature files"
    versions = ", ".join(f"{package} {version}" for package, version in record.versions.items())
    return sections | {
        "Recipe": settings.recipe,
        "Seed": str(settings.seed),
        "Device": record.device,
        "Versions": versions,
        "Finished": f"{record.finished:%Y-%m-%d}",
    }
