"""Gathering what a study's report shows, or a validation's."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from napari_hcft.cohort.entries import Entry, Split, by_patient
from napari_hcft.errors import HcftError, some_of
from napari_hcft.exchange import figures
from napari_hcft.exchange.colours import label_colour
from napari_hcft.exchange.report import write_page
from napari_hcft.specs import ModelSpec
from napari_hcft.store.rounds import Plan, RoundFolder, Step
from napari_hcft.workflow.results.call_sections import ScoresOf, call_sections
from napari_hcft.workflow.results.calls import Calls
from napari_hcft.workflow.results.evaluation import Evaluation, held_out_calls
from napari_hcft.workflow.results.methods_text import methods_paragraph, methods_table
from napari_hcft.workflow.results.names import Names
from napari_hcft.workflow.review.audit import audit_keys
from napari_hcft.workflow.review.review import Review
from napari_hcft.workflow.review.selection import current_selection
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import RoundStatus, Status

if TYPE_CHECKING:
    from napari_hcft.workflow.validation import Validation

_TITLE_END = b"HC-FT report</title>"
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
    if best.round not in results:
        raise HcftError(
            f"{state.folder.path}: has no held-out slide left to report on. Run it with --redo-from 0."
        )
    calls, first = held_out_calls(state, best, split), state.scores(0)
    frozen = [first.probability(entry.id) for entry in calls.entries]
    curves = {"Round 0": frozen} if all(frozen) else {}
    curves[f"Round {best.round}"] = calls.probability.tolist()
    figures_of = evaluation.rounds[best.round]
    used = {
        Split.TRAIN: sum(slide.split == Split.TRAIN for slide in best.record.plan.slides.values()),
        Split.VAL: figures_of.val.slides if figures_of.val else 0,
        Split.TEST: figures_of.test.slides if figures_of.test else 0,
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
        "report.html",
        name="Study" if aliases.hidden else state.folder.path.name,
        hidden=aliases.hidden,
        warnings=outdated
        + [f"The slide {aliases.slides[name]} could not be used." for name in status.failures],
        cohort=[_cohort_row(state, each, state.in_splits(each), used[each]) for each in Split],
        evaluation=evaluation,
        sites=evaluation.sites,
        shown=results[best.round],
        shown_split="test" if split == Split.TEST else "validation",
        roc=figures.roc_curves(calls.labels, {title: np.array(each) for title, each in curves.items()}, task),
        rounds=[_round(state, made, aliases) for made in status.rounds],
        prose=methods_paragraph([made.record for made in status.rounds[: best.round + 1]]),
        methods=methods_table(best.record),
        **call_sections(state, aliases, calls, state.scores(best.round).read, heatmaps),
    )


def write_validation_report(
    path: Path, cohort: State, spec: ModelSpec, calls: Calls, scores_of: ScoresOf, validation: "Validation"
) -> None:
    warnings = list(validation.failures.values())
    if strange := validation.unfamiliar:
        warnings.append(
            f"{len(strange)} slide(s) are unlike those that the model learnt from: {some_of(strange)}."
        )
    write_page(
        path,
        "validation.html",
        name="External validation",
        hidden=False,
        spec=spec,
        warnings=warnings,
        notes=validation.notes,
        cohort=[_cohort_row(cohort, "external", list(cohort.entries.values()), len(calls.entries))],
        sites=validation.sites,
        shown=validation.result,
        shown_split="external",
        roc=figures.roc_curves(calls.labels, {f"Round {spec.round}": calls.probability}, spec.task),
        **call_sections(cohort, Names.of(cohort, False), calls, scores_of, validation.result.patches or {}),
    )


def _cohort_row(state: State, title: str, entries: Sequence[Entry], used: int) -> tuple[object, ...]:
    counts = np.bincount([entry.label for entry in entries], minlength=len(state.settings.task.classes))
    return title, len(by_patient(entries)), counts.tolist(), used


def _round(state: State, made: RoundStatus, aliases: Names) -> dict[str, Any]:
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
        "audit": _audit(state, folder, aliases) if has_clusters else [],
        "clusters": _clusters(state, folder, made.record.plan) if has_clusters else [],
    }


def _audit(state: State, folder: RoundFolder, aliases: Names) -> list[str]:
    if not audit_keys(state, folder):
        return []
    review = Review(state, folder)
    audit, agreement = review.audit(), [] if aliases.hidden else review.agreement()
    return [each.summary for each in (*(audit.labels if audit else ()), *agreement)]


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
