"""Checking a cohort on which a finished model is only to be scored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from napari_hcft.cohort.entries import Split, grouped
from napari_hcft.cohort.table import read_table
from napari_hcft.cohort.vocabulary import marks_no_value
from napari_hcft.files import PathLike, existing_folder
from napari_hcft.progress import Reporter
from napari_hcft.settings import validated
from napari_hcft.specs import ModelSpec
from napari_hcft.store.config import Config
from napari_hcft.study_settings import RECIPES, Settings
from napari_hcft.workflow.intake.annotation_checks import check_annotations
from napari_hcft.workflow.intake.checks import check_rows
from napari_hcft.workflow.intake.findings import Intake
from napari_hcft.workflow.intake.leaks import with_patients
from napari_hcft.workflow.intake.matching import Files, match_rows


def take_in_external(
    spec: ModelSpec,
    folder: PathLike,
    labels: Path,
    annotations: PathLike | None,
    groups: Mapping[str, Sequence[str]],
    columns: Mapping[str, str] | None,
    slide_mpp: float | None,
    report: Reporter,
) -> tuple[Config, Intake]:
    """The cohort as a study with the model's classes and patches, all of whose slides are for testing."""
    values = RECIPES["default"] | {"task": spec.task, "patches": spec.patches}
    table, files = read_table(labels, columns), existing_folder(folder)
    config = Config(
        validated(Settings, values, "The model"),
        slides=None if spec.encoder.imported_from else files,
        features=files if spec.encoder.imported_from else None,
        annotations=existing_folder(annotations),
        groups=groups,
        columns=table.columns,
    )
    intake = Intake(spec.task, notes=list(table.notes))
    if {row.split for row in table} - {"", Split.TEST}:
        intake.notes.append("The table's splits are not used: every slide is scored.")
    rows = [replace(row, split=Split.TEST) for row in grouped(table, groups)]
    names_patients = any(not marks_no_value(row.patient) for row in rows)
    rows = match_rows(intake, replace(table, rows=rows), Files.of(config))
    check_rows(intake, with_patients(intake, rows, required=names_patients), config, slide_mpp, report)
    check_annotations(intake, config, report)
    return config, intake
