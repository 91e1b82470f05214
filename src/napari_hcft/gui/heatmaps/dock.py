"""The Heatmaps dock."""

from pathlib import Path

import napari
import numpy as np
from qtpy.QtWidgets import QFileDialog, QLabel

from napari_hcft.exchange.colours import label_colour
from napari_hcft.exchange.geojson import Shape
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.canvas import ANNOTATIONS
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.gallery import Gallery, Tile
from napari_hcft.gui.heatmaps.bars import ProbabilityBars
from napari_hcft.gui.heatmaps.controls import KINDS, MapControls
from napari_hcft.gui.heatmaps.maps import class_maps, top_tiles
from napari_hcft.gui.heatmaps.source import ScoreSource
from napari_hcft.gui.outlines import Outlines, outlines_of
from napari_hcft.gui.overlay import Overlay, draw_overlay
from napari_hcft.gui.parts import Choice, Meter, button, column, heading, note, panel, row
from napari_hcft.gui.pixel_size import PixelSizeBox
from napari_hcft.metrics.scores import Heatmap


class HeatmapsDock(Dock):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self._files: list[Path] = []
        self._chosen_by_user = False
        self._shown_model: int | Path | None = None
        self._other_model: int | Path | None = None
        self._models_seen: object = None
        self._wants_live = False
        self._top: list[Tile] = []
        self.source = ScoreSource(self, self.bench, self.background)
        self._create_controls()
        self._connect()
        self._on_study_changed()
        self._load()

    def _create_controls(self) -> None:
        self.model = Choice("The round, or the model file, whose opinion to show")
        self.flip_button = button(
            "Flip", "Switch between this model and the one shown before (at first, round 0)", self._flip
        )
        self.title, self.bars, self._meter = heading(), ProbabilityBars(), Meter()
        self.mpp = PixelSizeBox(value=0.5, suffix=" µm per pixel")
        use_mpp = button("Use", "Compute with this pixel size", self._compute)
        self._mpp_row = panel(row(QLabel("This file gives no scale:"), self.mpp, use_mpp))
        self.controls, self.readout = MapControls(self.bench.canvas), note()
        self.readout.setWordWrap(False)
        self.top_patches = Gallery(self.bench.thumbnails, 104)
        layout = column(
            self.title,
            self.bars,
            self._meter,
            self._mpp_row,
            self.controls,
            self.readout,
            heading("Top patches"),
            self.top_patches,
        )
        self._page = self.add_page(layout)
        browse = button("Model file…", "Use a model.safetensors file", self._browse)
        models = row(self.model, self.flip_button, browse)
        models.setStretch(0, 1)
        self.layout().insertLayout(1, models)

    def _connect(self) -> None:
        self.bench.study_opened.connect(self._on_study_opened)
        self.bench.study_changed.connect(self._on_study_changed)
        self.bench.slide_changed.connect(self._load)
        self.bench.round_wanted.connect(self._choose_model)
        self.bench.canvas.hovered.connect(self._on_hover)
        self.background.failed.connect(self._on_failed)
        self.source.changed.connect(self._on_scores)
        self.source.progressed.connect(self._meter.advance)
        self.source.worker.ended.connect(self._on_live_ended)
        self.model.chosen.connect(self._on_model_chosen)
        self.controls.changed.connect(self._draw)
        self.controls.annotations.toggled.connect(self._load_outlines)
        self.top_patches.visited.connect(self._fly_to)

    def use_model_file(self, path: Path) -> None:
        self._files = [*(file for file in self._files if file != path), path]
        self._offer_models()
        self._choose_model(path)

    def _choose_model(self, model: int | Path) -> None:
        self.model.select(model)
        self._on_model_chosen()

    def on_drop(self, path: Path) -> None:
        if path.suffix == ".safetensors":
            self.use_model_file(path)
        else:
            super().on_drop(path)

    def on_visibility(self) -> None:
        if self.in_front and self._wants_live:
            self._compute()

    def _browse(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a model", "", "Models (*.safetensors)")[0]:
            self.use_model_file(Path(path))

    def _offer_models(self) -> None:
        status = self.bench.snapshot and self.bench.snapshot.status
        options: dict[str, int | Path] = {}
        for made in status.rounds if status else ():
            if made.damaged:
                continue
            title = f"Round {made.round}"
            if made.record.quick:
                title += ", quick"
            if made.round == self.snapshot.status.best_round:
                title += ", best"
            if made.outdated:
                title += ", outdated"
            options[title] = made.round
        self.model.offer(options | {str(path): path for path in self._files})
        if status and not self._chosen_by_user:
            self.model.select(status.best_round)
        self.flip_button.setEnabled(self.model.count() > 1)

    def _on_study_opened(self) -> None:
        self._chosen_by_user = False
        self._shown_model = self._other_model = None
        self.controls.release_kind()

    def _on_study_changed(self) -> None:
        self._offer_models()
        rounds = self.bench.snapshot.status.rounds if self.bench.snapshot else []
        seen = (self.model.value, [made.record.finished for made in rounds if made.round == self.model.value])
        if seen != self._models_seen:
            self._models_seen = seen
            self._load()

    def _on_model_chosen(self) -> None:
        self._chosen_by_user = True
        self.dismiss_problem()
        self._load()

    def _flip(self) -> None:
        self.controls.hold_kind()
        here = self.model.currentIndex()
        self.model.setCurrentIndex(0 if here else 1)
        if self._other_model is not None:
            self.model.select(self._other_model)
        self._on_model_chosen()

    def _load(self) -> None:
        chosen = self.model.value
        if chosen != self._shown_model:
            self._other_model, self._shown_model = self._shown_model, chosen
        self._wants_live = False
        self._meter.hide()
        self.readout.clear()
        self.source.forget()
        self.background.forget("draw")
        self.top_patches.fill(0, None)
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
        self.bars.show_probabilities(
            task, scored.scores.slide_probability if scored and result.whole else None
        )
        self.controls.offer_classes(task)
        if scored:
            kinds = [kind for kind in scored.scores.heatmaps if result.whole or kind != Heatmap.ATTENTION]
            self.controls.offer_kinds(kinds)
        elif slide.mpp:
            self._wants_live = True
            self.on_visibility()
        self._draw()

    def _draw(self) -> None:
        result, slide, controls = self.source.result, self.bench.canvas.slide, self.controls
        if not (result and result.scored and slide):
            self.background.forget("draw")
            self.top_patches.fill(0, None)
            self.bench.canvas.clear_heatmap()
            return
        task, grid, scores = result.task, result.scored.grid, result.scored.scores
        kind, shown_class = controls.kind.value, controls.shown_class.value
        style, threshold = controls.look.value, controls.threshold.value() / 100
        owner = self.bench.slide_id or str(slide.path)

        def draw() -> tuple[Overlay, list[Tile]]:
            maps = class_maps(task, scores, shown_class, kind)
            title = f"{KINDS[kind][0]}: {maps[0].name}" if len(maps) == 1 else KINDS[kind][0]
            return draw_overlay(slide, grid, maps, title, style, threshold), top_tiles(owner, grid, maps)

        self.background.run(draw, self._on_drawn, topic="draw")

    def _on_drawn(self, drawn: tuple[Overlay, list[Tile]]) -> None:
        overlay, top = drawn
        self.bench.canvas.show_heatmap(overlay)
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
