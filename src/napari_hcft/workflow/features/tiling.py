"""A slide with its grid of patches: what every stage works on."""

from collections.abc import Iterable, Mapping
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
from napari_hcft.slides.pixel_size import slides_given_mpp
from napari_hcft.slides.tissue import Tissue, detect_tissue, required_mpp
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
        cls,
        name: str,
        path: Path,
        slide_mpp: float | None,
        patches: PatchSettings,
        encoder: str,
        microns: float | None,
    ) -> "TiledSlide":
        """Here `path` is another tool's feature file."""
        return cls._keyed(name, path, imported_grid(path, slide_mpp, patches, encoder, microns))

    @classmethod
    def _keyed(cls, name: str, path: Path, grid: Grid) -> "TiledSlide":
        source = fingerprint(path)
        digest = sha256(f"{source} {grid.span} {grid.size}".encode() + grid.coords.tobytes())
        return cls(name, path, grid, source, digest.hexdigest()[:16])

    def __len__(self) -> int:
        return len(self.grid)


def tile_slides(
    slides: PathLike | Iterable[PathLike],
    settings: PatchSettings,
    slide_mpp: float | None,
    report: Reporter,
    corrections: Mapping[str, float] | None = None,
) -> Outcome[str, TiledSlide]:
    """Tile slides that belong to no study. `corrections` are pixel sizes by fingerprint."""
    paths = named_slides(slides)
    taking_given = slides_taking(slide_mpp, paths, report, corrections)

    def tile(name: str) -> TiledSlide:
        mpp = slide_mpp if name in taking_given else corrected_mpp(paths[name], corrections)
        with open_slide(paths[name], mpp=mpp) as slide:
            return TiledSlide.of(name, slide, detect_tissue(slide)[0], settings)

    return each_slide_in_threads(tile, list(paths), Stage.TISSUE, report)


def corrected_mpp(path: Path, corrections: Mapping[str, float] | None) -> float | None:
    return corrections.get(fingerprint(path)) if corrections else None


def slides_taking(
    slide_mpp: float | None,
    paths: Mapping[str, Path],
    report: Reporter,
    corrections: Mapping[str, float] | None = None,
) -> set[str]:
    """The ids of the slides that `--slide-mpp` is meant for, by the rule of `slides_given_mpp`."""
    if slide_mpp is None:
        return set()

    def stated_mpp(name: str) -> float | None:
        with open_slide(paths[name]) as slide:
            if slide.pixel_size is None:
                return None
            # Oblong pixels are not made square by a value that may be meant for other slides.
            return corrected_mpp(paths[name], corrections) or required_mpp(slide)

    # A slide that cannot be opened is named when it is next tried.
    stated = each_slide_in_threads(stated_mpp, list(paths), Stage.INTAKE, report).results
    return slides_given_mpp(stated, slide_mpp)
