"""Exporting a study's patches, maps, lesions, features and encoder. An export appears whole, or not at all.

Slides are written in the order of their exported names, so that files' times give away no other order.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, get_args

import numpy as np
import pandas as pd

from napari_hcft.cohort.entries import Entry, Split
from napari_hcft.errors import HcftError, SlideError, bulleted, some_of
from napari_hcft.exchange.colours import heat_colours, label_colour
from napari_hcft.exchange.features import Layout, write_layout
from napari_hcft.exchange.geojson import Shape, write_geojson
from napari_hcft.exchange.heatmaps import heatmap_picture, write_scaled_tiff
from napari_hcft.exchange.patches import patch_shapes, write_images, write_manifest
from napari_hcft.exchange.png import write_png
from napari_hcft.exchange.timm_folder import write_encoder
from napari_hcft.execution.batch import each_slide, each_slide_in_threads
from napari_hcft.execution.machines import Machines
from napari_hcft.files import file_name, write_csv, writing_folder
from napari_hcft.metrics.scores import Heatmap
from napari_hcft.progress import Reporter, Stage
from napari_hcft.settings import Task
from napari_hcft.slides import Slide
from napari_hcft.store.scores import RoundScores
from napari_hcft.workflow.features.encoding import INT8_SUFFIX
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.features.tiling import TiledSlide
from napari_hcft.workflow.lesions import TABLE_COLUMNS, Lesion, find_lesions, table_rows
from napari_hcft.workflow.results.data_card import write_data_card
from napari_hcft.workflow.results.names import Names
from napari_hcft.workflow.review.filters import ExportFormat, PatchFilter
from napari_hcft.workflow.review.opening import open_review
from napari_hcft.workflow.review.review import Review
from napari_hcft.workflow.rounds.rescoring import encode_roster, score_missing, scoring_lock
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import RoundStatus, finished_round, read_status, warn_if_outdated

Result = TypeVar("Result")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Export:
    state: State
    out: Path
    only: PatchFilter
    names: Names
    device: str
    report: Reporter

    def write(self, format: ExportFormat, round: int | None) -> int:
        if format not in get_args(ExportFormat):
            raise HcftError(f"There is no format '{format}'. There are: {', '.join(get_args(ExportFormat))}.")
        status = read_status(self.state)
        if format == "patches" or format == "geojson":
            review = open_review(self.state, round)
            warn_if_outdated(status, review.round)
            if review.set_aside:
                _log.warning(
                    "%d verdict(s) no longer apply to any patch, and are left out.", review.set_aside
                )
            return self._images(review) if format == "patches" else self._outlines(review)
        made = finished_round(self.state, status, round)
        warn_if_outdated(status, made.round)
        if format == "encoder":
            with writing_folder(self.out) as folder:
                write_encoder(folder, self.state.folder.round(made.round).model)
            return 1
        with Machines.open(self.device) as machines:
            if format == "heatmaps":
                return self._heatmaps(made, machines)
            if format == "lesions":
                return self._lesions(made, machines)
            return self._features(made, format, machines)

    def _images(self, review: Review) -> int:
        groups, size = self._by_slide(review), review.patch_size
        with writing_folder(self.out) as folder:
            tables = self._each(
                list(groups), lambda name, slide: write_images(folder, slide, groups[name], review.task, size)
            )
            written = pd.concat(tables)
            if self.names.hidden:
                written = written.assign(reviewer="")
            write_manifest(folder / "manifest.csv", written, review.task, size, review.round)
            write_data_card(folder / "data-card.txt", self.state, review, written)
        return len(written)

    def _outlines(self, review: Review) -> int:
        groups = self._by_slide(review)
        with writing_folder(self.out) as folder:
            for name, patches in groups.items():
                path = folder / f"{self.names.slides[name]}.geojson"
                write_geojson(path, patch_shapes(patches, review.task), self.state.origin(name))
        return sum(map(len, groups.values()))

    def _heatmaps(self, made: RoundStatus, machines: Machines) -> int:
        task = made.record.plan.settings.task
        classes = self.only.class_numbers(task) or task.lesions
        with writing_folder(self.out) as folder:
            scores, scored_slides = self._scored(made, machines)

            def write(name: str, slide: Slide) -> None:
                scored, name = scores.read(name), self.names.slides[name]
                assert scored
                grid = scored.grid
                for shown in classes:
                    stem, values = f"{name}_{file_name(task.classes[shown])}", scored.scores.heatmap(shown)
                    title = f"{name}: probability of {task.classes[shown]}, round {made.round}"
                    picture = heatmap_picture(
                        slide, grid, values, heat_colours(task, shown, Heatmap.PROBABILITY), title
                    )
                    write_png(folder / f"{stem}.png", np.asarray(picture))
                    write_scaled_tiff(folder / f"{stem}.tif", grid.raster(values), grid.cell * grid.slide_mpp)

            self._each(scored_slides, write)
        return len(scored_slides) * len(classes)

    def _lesions(self, made: RoundStatus, machines: Machines) -> int:
        task, found = made.record.plan.settings.task, {}
        classes = [task.classes[number] for number in self.only.class_numbers(task) or task.lesions]
        with writing_folder(self.out) as folder:
            scores, scored_slides = self._scored(made, machines)

            def write(name: str, _: object) -> None:
                scored, exported = scores.read(name), self.names.slides[name]
                assert scored
                found[exported] = [each for each in find_lesions(scored, task) if each.label in classes]
                shapes = (_lesion_shape(lesion, task) for lesion in found[exported])
                write_geojson(folder / f"{exported}.geojson", shapes, self.state.origin(name))

            _refuse(each_slide(write, scored_slides, Stage.EXPORT, self.report).failures)
            write_csv(folder / "lesions.csv", TABLE_COLUMNS, table_rows(found))
        return sum(map(len, found.values()))

    def _scored(self, made: RoundStatus, machines: Machines) -> tuple[RoundScores, list[str]]:
        """The wanted slides that have scores. Those that are new or have changed are scored first."""
        entries = self._whole_slides()
        with scoring_lock(self.state) as may_score:
            if may_score:
                score_missing(self.state, made, entries, machines, self.report)
        scores = self.state.scores(made.round)
        if not (slides := [entry.id for entry in entries if scores.holds(entry.id)]):
            raise HcftError(f"Round {made.round} could score none of these slides.")
        if missing := sorted({entry.id for entry in entries} - set(slides)):
            _log.warning("These could not be scored, and are left out: %s.", some_of(missing))
        return scores, slides

    def _features(self, made: RoundStatus, layout: Layout, machines: Machines) -> int:
        """Slides that the round has not encoded yet are encoded first."""
        from napari_hcft.models.tensor_files import write_tensor

        plan = made.record.plan
        settings, encoder = plan.settings, file_name(Path(plan.settings.encoder.name).name)
        # A tuned encoder must not pass for the one that it came from.
        if tuned_in := plan.parent if made.record.quick else made.round:
            encoder += f"-hcft{tuned_in}"
        if settings.encoder.precision == "int8":
            encoder += INT8_SUFFIX
        with writing_folder(self.out) as folder:
            roster = Roster(self.state, self._whole_slides(), settings.patches, self.report)
            model, _ = encode_roster(self.state, made.round, roster, machines, self.report)
            _refuse(roster.outcome.failures)

            def write(tiled: TiledSlide, _: object) -> None:
                name, features = self.names.slides[tiled.id], model.features(tiled.id)
                write_layout(folder, layout, name, tiled.grid, features, encoder)
                if layout == "clam":
                    write_tensor(folder / "pt_files" / f"{name}.pt", features)

            slides = sorted(roster.slides(), key=lambda tiled: self.names.slides[tiled.id])
            return len(each_slide(write, slides, Stage.EXPORT, self.report).results)

    def _whole_slides(self) -> list[Entry]:
        if self.only.sets or self.only.clusters or self.only.reviewed_only:
            raise HcftError(
                "This format covers whole slides, so it is not filtered by set, cluster or verdict."
            )
        entries = self.state.in_splits(*map(Split, self.only.splits or Split))
        return sorted(entries, key=lambda entry: self.names.slides[entry.id])

    def _by_slide(self, review: Review) -> dict[str, pd.DataFrame]:
        patches = self.only.apply(review.patches, review.task)
        if patches.empty:
            message = f"No patch of round {review.round} passes these filters."
            if Split.TEST in self.only.splits:
                message += " Test slides have patches only where someone gave a verdict."
            raise HcftError(message)
        renamed = patches.assign(
            slide=patches["slide"].map(self.names.slides), patient=patches["patient"].map(self.names.patients)
        )
        groups = {str(name): group for name, group in renamed.groupby(patches["slide"])}
        return {name: groups[name] for name in sorted(groups, key=self.names.slides.__getitem__)}

    def _each(self, names: Sequence[str], write: Callable[[str, Slide], Result]) -> list[Result]:
        def opened(name: str) -> Result:
            with self.state.open_slide(name) as slide:
                return write(name, slide)

        outcome = each_slide_in_threads(opened, names, Stage.EXPORT, self.report)
        _refuse(outcome.failures)
        return list(outcome.results.values())


def _lesion_shape(lesion: Lesion, task: Task) -> Shape:
    measures = {"area_mm2": lesion.area_mm2, "longest_mm": lesion.longest_mm, "confidence": lesion.confidence}
    colour = label_colour(task, task.classes.index(lesion.label))
    return Shape(lesion.outline, lesion.label, colour, "annotation", measures)


def _refuse(failures: Mapping[str, SlideError]) -> None:
    if failures:
        raise HcftError(
            bulleted("Nothing was exported, because these slides cannot be read.", failures.values())
        )
