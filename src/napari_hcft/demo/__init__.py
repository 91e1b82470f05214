"""A first run that needs no data: round 0 and one real HC-FT round, on slides that are drawn."""

from pathlib import Path

from napari_hcft.demo.cohort import CLASSES, write_cohort
from napari_hcft.demo.drawing import MPP
from napari_hcft.errors import HcftError
from napari_hcft.progress import Reporter, silent
from napari_hcft.workflow.study import Study


def run_demo(
    path: Path, *, weights: Path | None = None, device: str = "auto", progress: Reporter = silent
) -> Study:
    """Make the demo in `path`, or go on with the one that is there."""
    cohort = path / "synthetic-cohort"
    if not cohort.exists() and path.exists() and any(path.iterdir()):
        raise HcftError(f"{path}: holds other files. Give the demo a new folder.")
    if not (path / "study.toml").exists():
        write_cohort(cohort, progress)
        Study.create(
            path,
            slides=cohort / "slides",
            labels=cohort / "labels.csv",
            annotations=cohort / "annotations",
            classes=CLASSES,
            settings={
                "patches": {"mpp": MPP, "size": 64},
                "encoder": {"name": "resnet18", "weights": weights},
                "head": {"max_epochs": 40},
            },
            progress=progress,
        )
    study = Study(path)
    if weights and not study.status().rounds:
        study.configure(encoder={"weights": str(weights.resolve())})
    study.run(1, device=device, progress=progress)
    study.evaluate(all_rounds=True, device=device, progress=progress)
    return study
