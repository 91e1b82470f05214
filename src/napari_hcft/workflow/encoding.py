"""From slide files to feature files."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from napari_hcft.errors import HcftError
from napari_hcft.files import PathLike, temporary_name
from napari_hcft.progress import Reporter, Stage, silent
from napari_hcft.settings import EncoderSettings, PatchSettings, Precision, validated
from napari_hcft.slides import open_slide
from napari_hcft.specs import EncoderSpec
from napari_hcft.store.bags import FeatureBlocks, has_features, stored_precision, write_features
from napari_hcft.workflow.batch import Advance, Outcome, each_slide
from napari_hcft.workflow.importing import read_imported
from napari_hcft.workflow.machines import Machines
from napari_hcft.workflow.tiling import TiledSlide, tile_slides

if TYPE_CHECKING:
    from napari_hcft.models.encoder import Encoder
    from napari_hcft.models.extractor import Extractor

INT8_SUFFIX = "-int8"
_PATCHES = PatchSettings()
# In a worker, the one encoder that it has loaded. A round's weights so reach it only once.
_LOADED: dict[tuple[str, str], "Extractor"] = {}


@dataclass(frozen=True)
class FeatureBatch:
    """A folder of feature files that are all made in one way."""

    folder: Path
    key: str
    """Changes with the weights and the precision."""
    encoder_name: str = ""
    """As the user knows it, if that is not its architecture."""
    precision: Precision = "auto"

    def path(self, tiled: TiledSlide) -> Path:
        return self.folder / f"{tiled.id}.h5"

    def key_of(self, tiled: TiledSlide) -> str:
        return f"{self.key} {tiled.key}"

    def holds(self, tiled: TiledSlide) -> bool:
        return has_features(self.path(tiled), self.key_of(tiled))

    def extractor(self, encoder: "Encoder", device: str) -> "Extractor":
        from napari_hcft.models.device import choose_device
        from napari_hcft.models.extractor import Extractor

        return Extractor(encoder, choose_device(device, self.precision))

    def write(self, tiled: TiledSlide, extractor: "Extractor", advance: Advance) -> str | None:
        """Returns a note of damage, if there is any."""
        damage: list[str] = []
        write_features(
            self.path(tiled),
            tiled.grid,
            feature_blocks(tiled, extractor, advance, damage),
            encoder=(self.encoder_name or extractor.spec.architecture) + INT8_SUFFIX * extractor.spec.int8,
            precision=extractor.precision,
            width=extractor.width,
            key=self.key_of(tiled),
        )
        return damage[0] if damage else None


def feature_blocks(
    tiled: TiledSlide, extractor: "Extractor", advance: Advance, damage: list[str]
) -> FeatureBlocks:
    """Encode one block of patches while the next are being read. Unreadable tiles are noted in `damage`."""
    grid, device, done = tiled.grid, extractor.device, 0
    if extractor.spec.imported_from:
        yield slice(None), read_imported(tiled.path, len(grid), extractor.width)
        return
    with open_slide(tiled.path) as slide:
        blocks = slide.stream_patches(
            grid.coords, grid.span, grid.size, readers=device.readers, allocate=device.staging
        )
        for rows, features in extractor.stream(blocks):
            slide.check_damage(len(grid))
            yield rows, features
            done += len(rows)
            advance(done / len(grid))
        if slide.damaged:
            damage.append(f"{tiled.path}: {len(slide.damaged)} unreadable tile(s) were taken for glass.")
            logging.getLogger(__name__).warning(damage[0])


def encode_slides(
    slides: Sequence[TiledSlide],
    encoder: "Encoder",
    batch: FeatureBatch,
    machines: Machines,
    report: Reporter,
) -> Outcome[str, str | None]:
    """Write each slide's features, unless they are there already. A result is a note of damage, if any."""
    missing = {tiled.id: tiled for tiled in slides if not batch.holds(tiled)}
    if not missing:
        return Outcome()

    def size(name: str) -> int:
        return len(missing[name])

    if not machines.has_workers:
        extractor = batch.extractor(encoder, machines.name)
        return each_slide(
            lambda name, advance: batch.write(missing[name], extractor, advance),
            list(missing),
            Stage.ENCODE,
            report,
            size,
        )
    weights = batch.folder / temporary_name()
    try:
        encoder.save(weights)
        tasks = {
            name: partial(_on_worker, batch, encoder.spec, weights, tiled) for name, tiled in missing.items()
        }
        return machines.hand_out(tasks, Stage.ENCODE, report, size)
    finally:
        weights.unlink(missing_ok=True)


def _on_worker(
    batch: FeatureBatch, spec: EncoderSpec, weights: Path, tiled: TiledSlide, device: str
) -> str | None:
    from napari_hcft.models.encoder import Encoder

    if batch.holds(tiled):  # When a worker dies, dask also repeats the tasks that it had finished.
        return None
    if (batch.key, device) not in _LOADED:
        _LOADED.clear()
        _LOADED[batch.key, device] = batch.extractor(Encoder.load(spec, weights), device)
    return batch.write(tiled, _LOADED[batch.key, device], lambda share: None)


def extract(
    slides: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    mpp: float = _PATCHES.mpp,
    patch_size: int = _PATCHES.size,
    encoder: str = "resnet50",
    weights: PathLike | None = None,
    precision: Precision = "auto",
    slide_mpp: float | None = None,
    device: str = "auto",
    progress: Reporter = silent,
) -> list[Path]:
    """Write `out/<slide id>.h5` for each slide, skipping those that are up to date.

    `slide_mpp` is the pixel size of slides whose files give none. `device` may name several, or be "all".
    """
    patches = validated(PatchSettings, {"mpp": mpp, "size": patch_size}, "Patches")
    named = {"name": encoder, "weights": weights and str(weights)}
    chosen = validated(
        EncoderSettings, named | {"precision": "auto" if precision == "float32" else precision}, "Encoder"
    )
    tiled = tile_slides(slides, patches, slide_mpp, progress)
    _refuse_mixing(Path(out), int8=precision == "int8")
    if tiled.results:
        from napari_hcft.models.weights import pretrained_encoder

        network = pretrained_encoder(chosen)
        batch = FeatureBatch(Path(out), f"{network.key()} {precision}", Path(encoder).name, precision)
        with Machines.open(device) as machines:
            tiled.fail(
                encode_slides(list(tiled.results.values()), network, batch, machines, progress).failures
            )
    tiled.raise_failures()
    return [batch.path(slide) for slide in tiled.results.values()]


def _refuse_mixing(folder: Path, *, int8: bool) -> None:
    for path in folder.glob("*.h5"):
        if (precision := stored_precision(path)) and (precision == "int8") != int8:
            raise HcftError(
                f"{path}: holds {precision} features, and int8 features cannot be mixed with others. "
                "Choose another folder."
            )
