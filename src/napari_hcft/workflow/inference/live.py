"""A heatmap for a slide that has no stored scores, piece by piece."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from napari_hcft.errors import HcftError
from napari_hcft.progress import Progress, Stage
from napari_hcft.slides import open_slide
from napari_hcft.slides.tissue import detect_tissue
from napari_hcft.store.bags import ScoredSlide
from napari_hcft.workflow.features.tiling import TiledSlide
from napari_hcft.workflow.inference.prediction import Model, Point
from napari_hcft.workflow.state import State


@dataclass(frozen=True)
class LiveRequest:
    model: Path
    slide: Path
    mpp: float | None
    centre: Point
    """Where to start: the middle of what the user sees."""
    member: tuple[State, str] | None = None
    """The slide's study and id, if it has any, for its painted mask."""


def score_live(
    request: LiveRequest, *, progress: Callable[[Progress | ScoredSlide], Point | None]
) -> ScoredSlide:
    """Reports each piece, and goes on near whatever point is answered. Returns the whole slide's scores."""
    model = Model(request.model)
    if model.spec.encoder.imported_from:
        raise HcftError(f"{request.model}: learnt from imported features, and so cannot read a slide itself.")
    with open_slide(request.slide, mpp=request.mpp) as slide:
        tissue = (
            request.member[0].tissue(request.member[1], slide) if request.member else detect_tissue(slide)[0]
        )
        tiled = TiledSlide.of(request.slide.name, slide, tissue, model.spec.patches)
    done = 0

    def on_piece(piece: ScoredSlide) -> Point | None:
        nonlocal done
        done += len(piece.grid)
        progress(piece)
        return progress(Progress(Stage.ENCODE, done, len(tiled)))

    return model.score_outwards(tiled, request.centre, on_piece)
