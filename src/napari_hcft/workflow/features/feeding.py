"""Passing slides through an encoder, one after another and without a pause."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeVar

from napari_hcft.execution.batch import Advance, Outcome, each_slide
from napari_hcft.execution.readers import Block, Readers
from napari_hcft.progress import Reporter, Stage
from napari_hcft.slides.slide import Damage, check_damage
from napari_hcft.store.bags import FeatureBlocks
from napari_hcft.workflow.features.importing import read_imported
from napari_hcft.workflow.features.tiling import TiledSlide

if TYPE_CHECKING:
    from napari_hcft.models.extractor import Extractor

Result = TypeVar("Result")


class Feeder:
    """An extractor, and the readers that keep it busy until they are closed."""

    def __init__(self, extractor: "Extractor") -> None:
        self.extractor = extractor
        self.damage: dict[str, str] = {}
        """A note for each slide that had unreadable tiles."""
        self._readers = Readers(extractor.device.readers, extractor.device.staging)

    def close(self) -> None:
        self._readers.close()

    def each(
        self,
        slides: Mapping[str, TiledSlide],
        use: Callable[[TiledSlide, FeatureBlocks], Result],
        report: Reporter,
    ) -> Outcome[str, Result]:
        streams = self._readers.stream((tiled.path, tiled.grid) for tiled in slides.values())

        def encode(name: str, advance: Advance) -> Result:
            tiled = slides[name]
            if self.extractor.spec.imported_from:
                return use(
                    tiled, [(slice(None), read_imported(tiled.path, len(tiled), self.extractor.width))]
                )
            return use(tiled, self._features(tiled, next(streams), advance))

        return each_slide(encode, list(slides), Stage.ENCODE, report, lambda name: len(slides[name]))

    def _features(self, tiled: TiledSlide, blocks: Iterator[Block], advance: Advance) -> FeatureBlocks:
        damaged: Damage = set()
        done = 0
        self.damage.pop(tiled.id, None)
        for block, features in self.extractor.stream((block, block.pixels) for block in blocks):
            damaged |= block.damaged
            check_damage(tiled.path, damaged, len(tiled))
            yield block.rows, features
            done += len(features)
            advance(done / len(tiled))
        if damaged:
            self.damage[tiled.id] = f"{tiled.path}: {len(damaged)} unreadable tile(s) were taken for glass."
            logging.getLogger(__name__).warning(self.damage[tiled.id])
