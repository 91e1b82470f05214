"""A round's stored scores. They are found by a slide's pixels, so they follow a rename and not a rescan."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from napari_hcft.files import rename
from napari_hcft.metrics.scores import Floats
from napari_hcft.slides.grid import Grid
from napari_hcft.store.bags import (
    ScoredSlide,
    read_embedding,
    read_grid,
    read_scores,
    scored_pixels,
    write_scores,
)
from napari_hcft.store.fingerprints import Revision
from napari_hcft.store.json_files import read_json, write_json
from napari_hcft.store.rounds import RoundFolder

Content = TypeVar("Content")


class SlidePrediction(BaseModel):
    probability: list[float]
    pixels: str


class Predictions(BaseModel):
    """`predictions.json`: an index of the scores files, by their names."""

    slides: dict[str, SlidePrediction] = {}


class RoundScores:
    def __init__(self, folder: RoundFolder, pixels_of: Callable[[str], str]) -> None:
        """`pixels_of` says how a slide is now."""
        self._folder = folder
        self._pixels_of = pixels_of
        index = read_json(folder.predictions, Predictions)
        self._index = index.slides if index else self._index_from_files()
        self._unsaved = index is None and bool(self._index)
        self._names = {prediction.pixels: name for name, prediction in self._index.items()}

    def probability(self, slide: str) -> list[float] | None:
        """Of each class, if the slide has been scored as it is now. This opens no scores file."""
        name = self._name_of(slide)
        return None if name is None else self._index[name].probability

    def contents(self) -> dict[str, str | None]:
        """The content that each id stood for when it was scored."""
        return {name: Revision.parse(prediction.pixels).content for name, prediction in self._index.items()}

    def holds(self, slide: str) -> bool:
        return self._from_file(slide, lambda path: True) is not None

    def read(self, slide: str) -> ScoredSlide | None:
        return self._from_file(slide, read_scores)

    def read_grid(self, slide: str) -> Grid | None:
        return self._from_file(slide, read_grid)

    def read_embedding(self, slide: str) -> tuple[Grid, Floats] | None:
        return self._from_file(slide, read_embedding)

    def write(self, slide: str, scored: ScoredSlide, embedding: Floats) -> None:
        """Call `save` after the last."""
        pixels, earlier = self._pixels_of(slide), self._index.get(slide)
        content = earlier and Revision.parse(earlier.pixels).content
        if earlier and content != Revision.parse(pixels).content and self._folder.scores(slide).exists():
            # The slide that had this id may now have another.
            aside = f"{slide}.{content}"
            rename(self._folder.scores(slide), self._folder.scores(aside))
            self._note(aside, earlier)
        write_scores(self._folder.scores(slide), scored, embedding, pixels)
        self._note(
            slide, SlidePrediction(probability=scored.scores.slide_probability.tolist(), pixels=pixels)
        )

    def save(self) -> None:
        if self._unsaved:
            write_json(self._folder.predictions, Predictions(slides=self._index))
            self._unsaved = False

    def _note(self, name: str, prediction: SlidePrediction) -> None:
        self._index[name], self._names[prediction.pixels] = prediction, name
        self._unsaved = True

    def _name_of(self, slide: str) -> str | None:
        pixels = self._pixels_of(slide)
        for name in (slide, self._names.get(pixels)):
            if name in self._index and self._index[name].pixels == pixels:
                return name
        return None

    def _from_file(self, slide: str, read: Callable[[Path], Content]) -> Content | None:
        """None if the slide's file is missing, damaged, or no longer what the index says."""
        if (name := self._name_of(slide)) is None:
            return None
        path = self._folder.scores(name)
        with suppress(OSError, KeyError):
            if scored_pixels(path) in (self._index[name].pixels, None):  # Format 1 did not say.
                return read(path)
        return None

    def _index_from_files(self) -> dict[str, SlidePrediction]:
        index = {}
        for path in self._folder.path.glob("scores/*.h5"):
            with suppress(OSError, KeyError):
                if pixels := scored_pixels(path):
                    probability = read_scores(path).scores.slide_probability.tolist()
                    index[path.stem] = SlidePrediction(probability=probability, pixels=pixels)
        return index
