"""Whole-slide classifiers, heatmaps and clean patch sets from one label per slide."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from napari_hcft.errors import HcftError
    from napari_hcft.slides import open_slide
    from napari_hcft.workflow.features.encoding import extract
    from napari_hcft.workflow.inference.prediction import load_model
    from napari_hcft.workflow.review.filters import PatchFilter
    from napari_hcft.workflow.study import Study

__all__ = ["HcftError", "PatchFilter", "Study", "extract", "load_model", "open_slide"]

# Imported on first use, so that the command and napari's plugin scan start at once.
_HOMES = {
    "HcftError": "errors",
    "PatchFilter": "workflow.review.filters",
    "Study": "workflow.study",
    "extract": "workflow.features.encoding",
    "load_model": "workflow.inference.prediction",
    "open_slide": "slides",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
