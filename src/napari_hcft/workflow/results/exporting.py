"""Exporting a study's patches, heatmaps and features. An export appears whole, or not at all."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from napari_hcft.cohort.entries import Entry, Split
from napari_hcft.errors import HcftError, SlideError, bulleted, some_of
from napari_hcft.exchange.colours import heat_colours
from napari_hcft.exchange.features import Layout, write_layout
from napari_hcft.exchange.geojson import write_geojson
from napari_hcft.exchange.heatmaps import heatmap_picture, write_scaled_tiff
from napari_hcft.exchange.patches import patch_shapes, write_images, write_manifest
from napari_hcft.exchange.png import write_png
from napari_hcft.execution.batch import each_slide, each_slide_in_threads
from napari_hcft.execution.machines import Machines
from napari_hcft.files import file_name, writing_folder
from napari_hcft.metrics.scores import Heatmap
from napari_hcft.progress import Reporter, Stage
from napari_hcft.slides import Slide
from napari_hcft.store.bags import read_scores
from napari_hcft.store.rounds import RoundFolder
from napari_hcft.workflow.features.encoding import INT8_SUFFIX
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.features.tiling import TiledSlide
from napari_hcft.workflow.results.names import Names
from napari_hcft.workflow.review.filters import PatchFilter
from napari_hcft.workflow.review.review import Review
from napari_hcft.workflow.rounds.running import encode_roster
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import last_full_round

Result = TypeVar("Result")


@dataclass(frozen=True)
class Export:
    state: State
    out: Path
    only: PatchFilter
    names: Names
    report: Reporter

    def images(self, review: Review) -> int:
        groups, size = self._by_slide(review), review.patch_size
        with writing_folder(self.out) as folder:
            tables = self._each(
                list(groups), lambda name, slide: write_images(folder, slide, groups[name], review.task, size)
            )
            # In the order of the new names, which must not give away the old.
            written = pd.concat(tables).sort_values("slide", kind="stable")
            write_manifest(folder / "manifest.csv", written, review.task, size, review.round)
        return len(written)

    def outlines(self, review: Review) -> int:
        groups = self._by_slide(review)
        with writing_folder(self.out) as folder:
            for name, patches in groups.items():
                path = folder / f"{self.names.slides[name]}.geojson"
                write_geojson(path, patch_shapes(patches, review.task), self.state.origin(name))
        return sum(map(len, groups.values()))

    def heatmaps(self, round: RoundFolder) -> int:
        task = round.read_record().plan.settings.task
        classes = self.only.class_numbers(task) or task.lesions
        wanted = [entry.id for entry in self._whole_slides()]
        if not (scored_slides := [name for name in wanted if round.scores(name).exists()]):
            raise HcftError(
                f"Round {round.number} has scored none of these slides. Try `hcft evaluate --all-rounds`."
            )
        with writing_folder(self.out) as folder:

            def write(name: str, slide: Slide) -> None:
                scored, name = read_scores(round.scores(name)), self.names.slides[name]
                grid = scored.grid
                for shown in classes:
                    stem, values = f"{name}_{file_name(task.classes[shown])}", scored.scores.heatmap(shown)
                    title = f"{name}: probability of {task.classes[shown]}, round {round.number}"
                    picture = heatmap_picture(
                        slide, grid, values, heat_colours(task, shown, Heatmap.PROBABILITY), title
                    )
                    write_png(folder / f"{stem}.png", np.asarray(picture))
                    write_scaled_tiff(folder / f"{stem}.tif", grid.raster(values), grid.cell * grid.slide_mpp)

            self._each(scored_slides, write)
        if missing := sorted(set(wanted) - set(scored_slides)):
            logging.getLogger(__name__).warning(
                "Round %d has not scored these, so they have no heatmap: %s.", round.number, some_of(missing)
            )
        return len(scored_slides) * len(classes)

    def features(self, round: RoundFolder, layout: Layout, machines: Machines) -> int:
        """Slides that the round has not encoded yet are encoded first."""
        from napari_hcft.models.tensor_files import write_tensor

        settings = round.read_record().plan.settings
        # A tuned encoder must not pass for the one that it came from.
        tuned_in = last_full_round(self.state, round.number)
        encoder = file_name(Path(settings.encoder.name).name) + f"-hcft{tuned_in}" * bool(tuned_in)
        encoder += INT8_SUFFIX * (settings.encoder.precision == "int8")
        with writing_folder(self.out) as folder:
            roster = Roster(self.state, self._whole_slides(), settings.patches, self.report)
            model, _ = encode_roster(self.state, round, roster, machines, self.report)
            _refuse(roster.outcome.failures)

            def write(tiled: TiledSlide, _: object) -> None:
                name, features = self.names.slides[tiled.id], model.features(tiled.id)
                write_layout(folder, layout, name, tiled.grid, features, encoder)
                if layout == "clam":
                    write_tensor(folder / "pt_files" / f"{name}.pt", features)

            return len(each_slide(write, roster.slides(), Stage.EXPORT, self.report).results)

    def _whole_slides(self) -> list[Entry]:
        if self.only.sets or self.only.clusters or self.only.reviewed_only:
            raise HcftError(
                "This format covers whole slides, so it is not filtered by set, cluster or verdict."
            )
        return self.state.in_splits(*map(Split, self.only.splits or Split))

    def _by_slide(self, review: Review) -> dict[str, pd.DataFrame]:
        patches = self.only.apply(review.patches, review.task)
        if patches.empty:
            hint = " Test slides have patches only where someone gave a verdict." * (
                Split.TEST in self.only.splits
            )
            raise HcftError(f"No patch of round {review.round} passes these filters.{hint}")
        renamed = patches.assign(
            slide=patches["slide"].map(self.names.slides), patient=patches["patient"].map(self.names.patients)
        )
        return {str(name): group for name, group in renamed.groupby(patches["slide"])}

    def _each(self, names: Sequence[str], write: Callable[[str, Slide], Result]) -> list[Result]:
        def opened(name: str) -> Result:
            with self.state.open_slide(name) as slide:
                return write(name, slide)

        outcome = each_slide_in_threads(opened, names, Stage.EXPORT, self.report)
        _refuse(outcome.failures)
        return list(outcome.results.values())


def _refuse(failures: Mapping[str, SlideError]) -> None:
    if failures:
        raise HcftError(
            bulleted("Nothing was exported, because these slides cannot be read.", failures.values())
        )
