"""`predictions.csv` and `lesions.csv`."""

import logging
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from napari_hcft.execution.batch import Outcome
from napari_hcft.files import write_csv, writing
from napari_hcft.settings import Task
from napari_hcft.workflow.lesions import TABLE_COLUMNS, find_lesions, table_rows

if TYPE_CHECKING:
    from napari_hcft.workflow.inference.prediction import Prediction


def write_tables(
    folder: Path, task: Task, outcome: Outcome[str, "Prediction"], labels: Mapping[str, str] | None = None
) -> None:
    """Earlier tables, of other slides or by another model, are kept under a number."""
    made = outcome.results
    probabilities = [f"probability_{name}" for name in task.classes]
    header = ["slide_id", "prediction", *probabilities, "patches", "error", "unfamiliar"]
    marks = {True: "true", False: "false", None: ""}
    calls = [
        [name, p.label, *p.probability.values(), len(p.grid), "", marks[p.unfamiliar]]
        for name, p in made.items()
    ]
    calls += [[name, *[""] * (len(header) - 3), str(error), ""] for name, error in outcome.failures.items()]
    if labels:
        header, calls = [*header, "label"], [[*row, labels[str(row[0])]] for row in calls]
    paths = (folder / "predictions.csv", folder / "lesions.csv")
    earlier = {path: path.read_bytes() for path in paths if path.exists()}
    lesions = list(table_rows({name: find_lesions(prediction, task) for name, prediction in made.items()}))
    write_csv(paths[0], header, calls)
    write_csv(paths[1], TABLE_COLUMNS, lesions)
    if all(content == path.read_bytes() for path, content in earlier.items()):
        return
    number = next(n for n in count(1) if not any(_numbered(path, n).exists() for path in paths))
    for path, content in earlier.items():
        with writing(_numbered(path, number)) as temporary:
            temporary.write_bytes(content)
        logging.getLogger(__name__).warning("The earlier %s is now %s.", path.name, _numbered(path, number))


def _numbered(path: Path, number: int) -> Path:
    return path.with_stem(f"{path.stem}-{number}")
