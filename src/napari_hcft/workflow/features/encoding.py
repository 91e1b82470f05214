"""From slide files to feature files."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from napari_hcft.errors import HcftError
from napari_hcft.execution.batch import Outcome
from napari_hcft.execution.machines import Machines
from napari_hcft.files import PathLike, rename, temporary_name
from napari_hcft.progress import Reporter, Stage, silent
from napari_hcft.settings import EncoderSettings, PatchSettings, Precision, validated
from napari_hcft.specs import EncoderSpec
from napari_hcft.store.bags import FeatureBlocks, stored_key, stored_precision, write_features
from napari_hcft.workflow.features.feeding import Feeder
from napari_hcft.workflow.features.tiling import TiledSlide, tile_slides

if TYPE_CHECKING:
    from napari_hcft.models.encoder import Encoder

INT8_SUFFIX = "-int8"
_PATCHES = PatchSettings()
# In a worker, the one encoder that it has loaded. A round's weights so reach it only once.
_LOADED: dict[tuple[str, str], Feeder] = {}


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
        return stored_key(self.path(tiled)) == self.key_of(tiled)

    def follow_renames(self, slides: Iterable[TiledSlide], ids: Collection[str]) -> None:
        """Give slides the files that were made for them under an id that is no longer among `ids`."""
        left = {stored_key(path): path for path in self.folder.glob("*.h5") if path.stem not in ids}
        for tiled in slides:
            if path := left.pop(self.key_of(tiled), None):
                rename(path, self.path(tiled))

    def feeder(self, encoder: "Encoder", device: str) -> Feeder:
        from napari_hcft.models.device import choose_device
        from napari_hcft.models.extractor import Extractor

        return Feeder(Extractor(encoder, choose_device(device, self.precision)))

    def write(
        self, slides: Mapping[str, TiledSlide], feeder: Feeder, report: Reporter
    ) -> Outcome[str, str | None]:
        """A result is a note of damage, if there is any."""
        extractor = feeder.extractor
        name = self.encoder_name or extractor.spec.architecture
        if extractor.spec.int8:
            name += INT8_SUFFIX

        def write_one(tiled: TiledSlide, blocks: FeatureBlocks) -> str | None:
            blocks = iter(blocks)
            first = list(islice(blocks, 1))  # Only then is it known which precision has passed its check.
            write_features(
                self.path(tiled),
                tiled.grid,
                chain(first, blocks),
                encoder=name,
                precision=extractor.precision,
                width=extractor.width,
                key=self.key_of(tiled),
            )
            return feeder.damage.get(tiled.id)

        return feeder.each(slides, write_one, report)


def encode_slides(
    slides: Sequence[TiledSlide],
    encoder: "Encoder",
    batch: FeatureBatch,
    machines: Machines,
    report: Reporter,
) -> Outcome[str, str | None]:
    """Write each slide's features, unless they are there already."""
    missing = {tiled.id: tiled for tiled in slides if not batch.holds(tiled)}
    if not missing:
        return Outcome()
    if not machines.has_workers:
        with closing(batch.feeder(encoder, machines.name)) as feeder:
            return batch.write(missing, feeder, report)
    weights = batch.folder / temporary_name()
    try:
        encoder.save(weights)
        tasks = {
            name: partial(_on_worker, batch, encoder.spec, weights, tiled) for name, tiled in missing.items()
        }
        return machines.hand_out(tasks, Stage.ENCODE, report, lambda name: len(missing[name]))
    finally:
        weights.unlink(missing_ok=True)


def _on_worker(
    batch: FeatureBatch, spec: EncoderSpec, weights: Path, tiled: TiledSlide, device: str
) -> str | None:
    from napari_hcft.models.encoder import Encoder

    if batch.holds(tiled):  # When a worker dies, dask also repeats the tasks that it had finished.
        return None
    if (batch.key, device) not in _LOADED:
        while _LOADED:
            _LOADED.popitem()[1].close()
        _LOADED[batch.key, device] = batch.feeder(Encoder.load(spec, weights), device)
    outcome = batch.write({tiled.id: tiled}, _LOADED[batch.key, device], silent)
    if outcome.failures:
        raise outcome.failures[tiled.id]
    return outcome.results[tiled.id]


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

    Parameters
    ----------
    slides : str, Path or iterable of them
        Slide files, or folders of them.
    out : str or Path
    mpp : float
        Microns per patch pixel: 0.5 is 20x.
    patch_size : int
        The side of a patch, in pixels.
    encoder : str
        A preset, a timm model or its folder, or a round's model file.
    weights : str or Path, optional
        A local weights file, to use instead of downloading.
    precision : {"auto", "float32", "int8"}
    slide_mpp : float, optional
        The pixel size of slides whose files give none or, if all give one, a correction.
    device : str
        "auto", "cpu", "cuda" or "mps"; several GPUs, as in "cuda:0,cuda:1"; or "all".
    progress : callable, optional
        Is given a `Progress` as the work goes on.

    Returns
    -------
    list of Path
        The files, each with `features` and `coords`.

    Examples
    --------
    >>> extract("slides", "features", encoder="uni", mpp=0.5)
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
