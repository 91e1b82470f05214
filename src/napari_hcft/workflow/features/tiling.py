"""A slide with its grid of patches: what every stage works on."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from napari_hcft.execution.batch import Outcome, each_slide_in_threads, named_slides
from napari_hcft.files import PathLike
from napari_hcft.progress import Reporter, Stage
from napari_hcft.settings import PatchSettings
from napari_hcft.slides import Slide, open_slide
from napari_hcft.slides.grid import Grid, lay_grid
from napari_hcft.slides.opening import fingerprint
from napari_hcft.slides.tissue import Tissue, detect_tissue
from napari_hcft.workflow.features.importing import imported_grid


@dataclass(frozen=True, eq=False)
class TiledSlide:
    """A slide whose patches are known. It holds no open file."""

    id: str
    path: Path
    grid: Grid
    source: str
    """A digest of the file."""
    key: str
    """A digest of the file and the patches."""

    @classmethod
    def of(cls, name: str, slide: Slide, tissue: Tissue, settings: PatchSettings) -> "TiledSlide":
        return cls._keyed(name, slide.path, lay_grid(slide, tissue, settings))

    @classmethod
    def imported(
        cls, name: str, path: Path, slide_mpp: float | None, patches: PatchSettings, encoder: str
    ) -> "TiledSlide":
        """Here `path` is another tool's feature file."""
        return cls._keyed(name, path, imported_grid(path, slide_mpp, patches, encoder))

    @classmethod
    def _keyed(cls, name: str, path: Path, grid: Grid) -> "TiledSlide":
        source = fingerprint(path)
        digest = sha256(f"{source} {grid.span} {grid.size}".encode() + grid.coords.tobytes())
        return cls(name, path, grid, source, digest.hexdigest()[:16])

    def __len__(self) -> int:
        return len(self.grid)


def tile_slides(
    slides: PathLike | Iterable[PathLike], settings: PatchSettings, slide_mpp: float | None, report: Reporter
) -> Outcome[str, TiledSlide]:
    """Tile slides that belong to no study."""
    paths = named_slides(slides)

    def tile(name: str) -> TiledSlide:
        with open_slide(paths[name], fallback_mpp=slide_mpp) as slide:
            return TiledSlide.of(name, slide, detect_tissue(slide)[0], settings)

    return each_slide_in_threads(tile, list(paths), Stage.TISSUE, report)
