"""The Heatmaps dock."""

from pathlib import Path

import napari
import numpy as np
from qtpy.QtWidgets import QLabel, QTabWidget

from napari_hcft import ScoredSlide
from napari_hcft.exchange.colours import label_colour
from napari_hcft.exchange.geojson import Shape
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.canvas import ANNOTATIONS
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.gallery import Gallery, Tile
from napari_hcft.gui.heatmaps.bars import ProbabilityBars
from napari_hcft.gui.heatmaps.changes import Changes
from napari_hcft.gui.heatmaps.controls import KINDS, UNFAMILIAR, MapControls
from napari_hcft.gui.heatmaps.corrections import Corrections
from napari_hcft.gui.heatmaps.lesions import LesionList
from napari_hcft.gui.heatmaps.maps import class_maps, difference_maps, top_tiles
from napari_hcft.gui.heatmaps.models import ModelChooser
from napari_hcft.gui.heatmaps.source import ScoreSource
from napari_hcft.gui.heatmaps.tools import CorrectionTools
from napari_hcft.gui.outlines import Outlines, outlines_of
from napari_hcft.gui.overlay import Overlay, draw_overlay
from napari_hcft.gui.parts import Meter, button, column, heading, note, panel, row, text
from napari_hcft.gui.pixel_size import PixelSizeBox
from napari_hcft.metrics.scores import Heatmap


class HeatmapsDock(Dock):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self._models_seen: object = None
        self._wants_live = False
        self._load_put_off = False
        self._top: list[Tile] = []
        self.source = ScoreSource(self, self.bench, self.background)
        self.corrections = Corrections(self, self.bench)
        self._create_controls()
        self._connect()
        self._on_study_changed()
        self._load()

    def _create_controls(self) -> None:
        self.models = ModelChooser(self.bench)
        self.title, self.bars, self._meter = heading(), ProbabilityBars(), Meter()
        self.unfamiliar = text("⚠ Unlike the slides that this model learnt from. Its call means little.")
        self.mpp = PixelSizeBox(value=0.5, suffix=" µm per pixel")
        use_mpp = button("Use", "Compute with this pixel size", self._compute)
        self._mpp_row = panel(row(QLabel("This file gives no scale:"), self.mpp, use_mpp))
        self.controls, self.readout = MapControls(self.bench.canvas), note()
        self.readout.setWordWrap(False)
        self.top_patches = Gallery(self.bench.thumbnails, 104)
        self.tools, self.changes = CorrectionTools(self, self.corrections), Changes(self)
        self.lesions = LesionList(self, self.corrections)
        self.lists = QTabWidget(documentMode=True)
        self.lists.tabBar().setDrawBase(False)
        self.lists.addTab(self.lesions, "Lesions")
        self.lists.addTab(self.top_patches, "Top patches")
        layout = column(
            self.title,
            self.bars,
            self.unfamiliar,
            self._meter,
            self._mpp_row,
            self.changes,
            self.controls,
            self.readout,
            self.tools,
            self.lists,
        )
        self._page = self.add_page(layout)
        self.layout().insertWidget(1, self.models)

    def _connect(self) -> None:
        self.bench.study_opened.connect(self.controls.release_kind)
        self.bench.study_changed.connect(self._on_study_changed)
        self.bench.slide_changed.connect(self._on_slide_changed)
        self.bench.round_wanted.connect(self.models.choose)
        self.bench.canvas.hovered.connect(self._on_hover)
        self.background.failed.connect(self._on_failed)
        self.source.changed.connect(self._on_scores)
        self.source.progressed.connect(self._meter.advance)
        self.source.worker.ended.connect(self._on_live_ended)
        self.models.chosen.connect(self._on_model_chosen)
        self.models.flipping.connect(self.controls.hold_kind)
        self.controls.changed.connect(self._draw)
        self.controls.annotations.toggled.connect(self._load_outlines)
        self.top_patches.visited.connect(self._fly_to)
        self.corrections.background.failed.connect(self.show_problem)
        for signal in (self.corrections.changed, self.tools.preview.toggled, self.changes.changed):
            signal.connect(self._draw)
        self.bench.verdicts_changed.connect(self._refresh_corrections)
        self.bench.canvas.map_toggled.connect(self._catch_up)
        self.tools.started.connect(self._show_latest_round)
        self.lesions.judged.connect(self._show_latest_round)
        self.tools.quick.finished.connect(self.models.choose)
        self.bench.reviewing_changed.connect(self._share_keys)
        self.lists.currentChanged.connect(self._share_keys)

    def on_drop(self, path: Path) -> None:
        if path.suffix == ".safetensors":
            self.models.use_file(path)
        else:
            super().on_drop(path)

    def on_visibility(self) -> None:
        self._share_keys()
        self._catch_up()
        self._list_lesions()
        self._compute_if_wanted()

    def on_close(self) -> None:
        self.tools.activate(False)

    def _compute_if_wanted(self) -> None:
        if self.in_front and self._wants_live:
            self._compute()

    def _list_lesions(self) -> None:
        result = self.source.result
        if self.in_front and result and result.whole:
            self.lesions.show_lesions(result.scored, result.task)

    def _catch_up(self) -> None:
        self._refresh_corrections()
        if self._load_put_off:
            self._load()

    def _share_keys(self) -> None:
        active = self.in_front and not self.bench.reviewing
        self.tools.activate(active)
        self.lesions.activate(active and self.lists.currentWidget() is self.lesions)

    def _refresh_corrections(self) -> None:
        """The preview costs time at every verdict, so it is followed only while someone may look at it."""
        if self.in_front or (self.bench.reviewing and self.bench.canvas.map_shown):
            self.corrections.refresh()
        else:
            self.corrections.forget()

    def _show_latest_round(self) -> None:
        self.changes.difference.setChecked(False)
        if self.models.value != (latest := self.snapshot.status.rounds[-1].round):
            self.models.choose(latest)

    def _on_study_changed(self) -> None:
        self.models.offer()
        self._refresh_corrections()
        chosen = self.models.value
        rounds = self.bench.snapshot.status.rounds if self.bench.snapshot else []
        seen = (chosen, [made.record.finished for made in rounds if made.round == chosen])
        if seen != self._models_seen:
            self._models_seen = seen
            self._load()

    def _on_slide_changed(self) -> None:
        self._load()
        self.corrections.forget()
        self._refresh_corrections()

    def _on_model_chosen(self) -> None:
        self.dismiss_problem()
        self._load()

    def _load(self) -> None:
        chosen = self.models.value
        self._wants_live = False
        self._meter.hide()
        self.readout.clear()
        self.source.forget()
        self.background.forget("draw")
        self.top_patches.fill(0, None)
        self.lesions.show_lesions(None, None)
        # Review goes from slide to slide with the map hidden, and must not wait for maps that nobody sees.
        self._load_put_off = not (self.in_front or self.bench.canvas.map_shown)
        if self._load_put_off:
            self.bench.canvas.clear_heatmap()
            return
        self.changes.show_round(chosen if isinstance(chosen, int) else None, self.bench.slide_id)
        self._load_outlines()
        if chosen is None:
            self.bench.canvas.clear_heatmap()
            self.show_hint("There is no model yet.\n\nRun round 0 in the Rounds dock, or open a model file.")
        elif not self.bench.canvas.slide:
            self.show_hint("Click a slide in the Study dock, or open any slide with File > Open.")
        else:
            self.source.load(chosen)

    def _load_outlines(self) -> None:
        if not (
            self.bench.snapshot and (name := self.bench.slide_id) and self.controls.annotations.isChecked()
        ):
            self.background.forget("outlines")
            self.bench.canvas.clear(ANNOTATIONS)
            return
        snapshot = self.snapshot
        task = snapshot.settings.task

        def read() -> Outlines | None:
            shapes = []
            for lesion, area in snapshot.outlines(name).items():
                # With one kind of lesion its colour would be lost on its own heatmap.
                colour = label_colour(task, lesion) if len(task.lesions) > 1 else "#000000"
                if area:
                    shapes.append(Shape(area, task.classes[lesion], colour, "annotation"))
            return outlines_of(shapes)

        self.background.run(
            read, lambda shapes: self.bench.canvas.show_outlines(ANNOTATIONS, shapes), topic="outlines"
        )

    def _compute(self) -> None:
        assert self.bench.canvas.slide
        self._wants_live = False
        self._meter.wait("Loading the model…")
        self.source.compute(self.bench.canvas.slide.mpp or self.mpp.value())

    def _on_failed(self) -> None:
        if not (self.source.result or self.background.awaits("scores")):
            self.bench.canvas.clear_heatmap()
            self.show_hint("This model has no heatmap to show.")

    def _on_live_ended(self, ended: Ended) -> None:
        self._meter.hide()
        if ended.error:
            self.show_problem(ended.error)

    def _on_scores(self) -> None:
        result, slide, name = self.source.result, self.bench.canvas.slide, self.bench.slide_id
        assert result
        assert slide
        task, scored = result.task, result.scored
        self.show_page(self._page)
        self._mpp_row.setVisible(not slide.mpp)
        known = self.snapshot.slides[name] if name else None
        labelled = f", labelled {self.snapshot.label_of(known.id)} ({known.split})" if known else ""
        self.title.setText(f"{name or slide.path.name}{labelled}")
        is_unfamiliar = scored.scores.is_unfamiliar if scored and result.whole else None
        self.unfamiliar.setVisible(bool(is_unfamiliar))
        self.controls.offer_classes(task, tells_unfamiliar=is_unfamiliar is not None)
        if scored:
            kinds = [kind for kind in scored.scores.heatmaps if result.whole or kind != Heatmap.ATTENTION]
            self.controls.offer_kinds(kinds)
        elif slide.mpp:
            self._wants_live = True
            self._compute_if_wanted()
        self._draw()

    def _preview(self) -> ScoredSlide | None:
        corrected = self.corrections.current
        if corrected and corrected.round == self.models.value and self.tools.preview.isChecked():
            return corrected.preview
        return None

    def _draw(self) -> None:
        result, slide, controls = self.source.result, self.bench.canvas.slide, self.controls
        if not (result and slide):
            return
        baseline = self.changes.baseline
        preview = None if baseline else self._preview()
        task, scored = result.task, preview or result.scored
        self.bars.show_probabilities(
            task, scored.scores.slide_probability if scored and result.whole else None
        )
        if not (scored and result.scored):
            self.background.forget("draw")
            self.top_patches.fill(0, None)
            self.bench.canvas.clear_heatmap()
            return
        kind, shown_class = controls.kind.value, controls.shown_class.value
        style, threshold = controls.look.value, controls.threshold.value() / 100
        owner = self.bench.slide_id or str(slide.path)

        def draw() -> tuple[Overlay, list[Tile]]:
            if baseline and np.array_equal(baseline.grid.coords, scored.grid.coords):
                maps = difference_maps(task, baseline.scores, scored.scores, shown_class)
                title = "Change in probability"
            else:
                maps = class_maps(task, scored.scores, shown_class, kind)
                title = "Preview" if preview else KINDS[kind][0]
                if shown_class == UNFAMILIAR:
                    title = "Unfamiliar tissue"
                elif len(maps) == 1:
                    title += f": {maps[0].name}"
            overlay = draw_overlay(slide, scored.grid, maps, title, style, threshold)
            return overlay, top_tiles(owner, scored.grid, maps)

        self.background.run(draw, self._on_drawn, topic="draw")

    def _on_drawn(self, drawn: tuple[Overlay, list[Tile]]) -> None:
        overlay, top = drawn
        self.bench.canvas.show_heatmap(overlay)
        self._list_lesions()
        if top != self._top or not self.top_patches.length:
            self._top = top
            self.top_patches.fill(len(top), top.__getitem__)

    def _fly_to(self, position: int) -> None:
        self.bench.canvas.focus(self._top[position].patch.square)

    def _on_hover(self, x: float, y: float) -> None:
        if not (self.in_front and (overlay := self.bench.canvas.overlay)):
            return
        values = overlay.values_at(x, y)
        if np.isnan(values).any():
            self.readout.setText("Under the pointer: not scored")
        else:
            scores = (f"{each.name} {value:.3f}" for each, value in zip(overlay.maps, values, strict=True))
            self.readout.setText(f"Under the pointer: {', '.join(scores)}")
