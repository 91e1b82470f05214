"""Whole-slide classifiers, heatmaps and clean patch sets from one label per slide."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from napari_hcft.cohort.entries import Split as Split
    from napari_hcft.errors import BatchError as BatchError
    from napari_hcft.errors import HcftError as HcftError
    from napari_hcft.errors import SlideError as SlideError
    from napari_hcft.metrics.scores import Scores as Scores
    from napari_hcft.progress import Progress as Progress
    from napari_hcft.slides import Slide as Slide
    from napari_hcft.slides import open_slide as open_slide
    from napari_hcft.slides.grid import Grid as Grid
    from napari_hcft.slides.tissue import Tissue as Tissue
    from napari_hcft.store.bags import ScoredSlide as ScoredSlide
    from napari_hcft.store.rounds import RoundKind as RoundKind
    from napari_hcft.store.verdicts import Verdict as Verdict
    from napari_hcft.study_settings import Settings as Settings
    from napari_hcft.training.dataset import PatchDataset as PatchDataset
    from napari_hcft.workflow.features.encoding import extract as extract
    from napari_hcft.workflow.inference.prediction import Model as Model
    from napari_hcft.workflow.inference.prediction import Prediction as Prediction
    from napari_hcft.workflow.inference.prediction import load_model as load_model
    from napari_hcft.workflow.lesions import Lesion as Lesion
    from napari_hcft.workflow.lesions import find_lesions as find_lesions
    from napari_hcft.workflow.results.comparison import Comparison as Comparison
    from napari_hcft.workflow.results.evaluation import Evaluation as Evaluation
    from napari_hcft.workflow.review.agreement import Agreement as Agreement
    from napari_hcft.workflow.review.audit import Audit as Audit
    from napari_hcft.workflow.review.audit import LabelAudit as LabelAudit
    from napari_hcft.workflow.review.filters import PatchFilter as PatchFilter
    from napari_hcft.workflow.review.filters import PatchSet as PatchSet
    from napari_hcft.workflow.review.merging import Merged as Merged
    from napari_hcft.workflow.review.regions import Region as Region
    from napari_hcft.workflow.review.review import Review as Review
    from napari_hcft.workflow.snapshot import Snapshot as Snapshot
    from napari_hcft.workflow.status import Status as Status
    from napari_hcft.workflow.study import Study as Study
    from napari_hcft.workflow.validation import Validation as Validation
    from napari_hcft.workflow.validation import validate as validate

# Imported on first use, so that the command and napari's plugin scan start at once.
_NAMES_BY_MODULE = {
    "cohort.entries": ("Split",),
    "errors": ("BatchError", "HcftError", "SlideError"),
    "metrics.scores": ("Scores",),
    "progress": ("Progress",),
    "slides": ("Slide", "open_slide"),
    "slides.grid": ("Grid",),
    "slides.tissue": ("Tissue",),
    "store.bags": ("ScoredSlide",),
    "store.rounds": ("RoundKind",),
    "store.verdicts": ("Verdict",),
    "study_settings": ("Settings",),
    "training.dataset": ("PatchDataset",),
    "workflow.features.encoding": ("extract",),
    "workflow.inference.prediction": ("Model", "Prediction", "load_model"),
    "workflow.lesions": ("Lesion", "find_lesions"),
    "workflow.results.comparison": ("Comparison",),
    "workflow.results.evaluation": ("Evaluation",),
    "workflow.review.agreement": ("Agreement",),
    "workflow.review.audit": ("Audit", "LabelAudit"),
    "workflow.review.filters": ("PatchFilter", "PatchSet"),
    "workflow.review.regions": ("Region",),
    "workflow.review.merging": ("Merged",),
    "workflow.review.review": ("Review",),
    "workflow.snapshot": ("Snapshot",),
    "workflow.status": ("Status",),
    "workflow.study": ("Study",),
    "workflow.validation": ("Validation", "validate"),
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
