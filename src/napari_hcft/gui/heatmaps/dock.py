from collections.abc import Iterator
from pathlib import Path

import napari
import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QFileDialog, QLabel, QSlider

from napari_hcft import ScoredSlide
from napari_hcft.exchange.colours import heat_colours, label_colour
from napari_hcft.exchange.geojson import Shape, tile
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.canvas import ANNOTATIONS, HEATMAP
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.gallery import Gallery, Tile
from napari_hcft.gui.heatmaps.bars import ProbabilityBars
from napari_hcft.gui.heatmaps.source import ScoreSource
from napari_hcft.gui.outlines import Outlines, outlines_of
from napari_hcft.gui.parts import Choice, Meter, button, column, form, heading, panel, row, text, tip
from napari_hcft.gui.pixel_size import PixelSizeBox
from napari_hcft.gui.thumbnails import Patch
from napari_hcft.metrics.scores import Heatmap
from napari_hcft.settings import Task

_TOP_PATCHES = 40
_KINDS = {
    Heatmap.PROBABILITY: ("Class probability", "What the slide classifier makes of each patch alone."),
    Heatmap.ATTENTION: ("Attention", "Where the model looked. Every slide has hot spots, normal ones too."),
    Heatmap.PATCH_CLASSIFIER: (
        "Patch classifier",
        "Learnt from the round's clean patches and your verdicts.",
    ),
}


class HeatmapsDock(Dock):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self._files: list[Path] = []
        self._chosen_by_user = False
        self._shown_model: int | Path | None = None
        self._other_model: int | Path | None = None
        self._models_seen: object = None
        self._wants_live = False
        self._kind_chosen: Heatmap | None = None
        self._cells: np.ndarray = np.empty((0, 0))
        self._cell = 1.0
        self._top: list[Patch] = []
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
        self._mpp_row = panel(
            row(
                QLabel("This file gives no scale:"),
                self.mpp,
                button("Use", "Compute with this pixel size", self._compute),
            )
        )
        self.kind, self.shown_class = Choice("What the colours mean"), Choice("The class whose map to show")
        self._meaning, self.readout, self._threshold_text = text(), text(), QLabel(minimumWidth=34)
        self.threshold = QSlider(
            Qt.Orientation.Horizontal, maximum=100, toolTip=tip("Hide the patches below this value")
        )
        self.outlines = QCheckBox("Outline the annotations", checked=True)
        self.top_patches = Gallery(self.bench.thumbnails, 104)
        controls = form(
            {"Map": row(self.kind, self.shown_class), "Hide below": row(self.threshold, self._threshold_text)}
        )
        self._page = self.add_page(
            column(
                *(
                    self.title,
                    self.bars,
                    self._meter,
                    self._mpp_row,
                    controls,
                    self._meaning,
                    self.outlines,
                    self.readout,
                ),
                *(heading("Top patches"), self.top_patches),
            )
        )
        models = row(
            self.model, self.flip_button, button("Model file…", "Use a model.safetensors file", self._browse)
        )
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
        self.kind.chosen.connect(self._on_kind_chosen)
        for signal in (self.shown_class.chosen, self.threshold.valueChanged):
            signal.connect(self._draw)
        self.outlines.toggled.connect(self._load_outlines)
        self.top_patches.visited.connect(self._fly_to)

    def use_model_file(self, path: Path) -> None:
        self._files = [*(file for file in self._files if file != path), path]
        self._offer_models()
        self._choose_model(path)

    def _choose_model(self, model: int | Path) -> None:
        self.model.select(model)
        self._on_model_chosen()

    def on_drop(self, path: Path) -> None:
        (self.use_model_file if path.suffix == ".safetensors" else super().on_drop)(path)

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
            best = made.round == self.snapshot.status.best_round
            notes = ", quick" * made.record.quick + ", best" * best + ", outdated" * bool(made.outdated)
            options[f"Round {made.round}{notes}"] = made.round
        self.model.offer(options | {str(path): path for path in self._files})
        if status and not self._chosen_by_user:
            self.model.select(status.best_round)
        self.flip_button.setEnabled(self.model.count() > 1)

    def _on_study_opened(self) -> None:
        self._chosen_by_user, self._shown_model, self._other_model = False, None, None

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

    def _on_kind_chosen(self) -> None:
        self._kind_chosen = self.kind.value
        self._draw()

    def _flip(self) -> None:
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
        self._cells = np.empty((0, 0))
        self.top_patches.fill(0, None)
        self._load_outlines()
        if chosen is None:
            self.bench.canvas.clear(HEATMAP)
            self.show_hint("There is no model yet.\n\nRun round 0 in the Rounds dock, or open a model file.")
        elif not self.bench.canvas.slide:
            self.show_hint("Click a slide in the Study dock, or open any slide with File > Open.")
        else:
            self.source.load(chosen)

    def _load_outlines(self) -> None:
        if not (self.bench.snapshot and (name := self.bench.slide_id) and self.outlines.isChecked()):
            self.background.forget("outlines")
            self.bench.canvas.clear(ANNOTATIONS)
            return
        snapshot = self.snapshot
        task = snapshot.settings.task

        def read() -> Outlines | None:
            outlines = snapshot.outlines(name)
            # With one kind of lesion its colour would be lost on its own heatmap.
            colour = (lambda c: label_colour(task, c)) if len(task.lesions) > 1 else (lambda c: "#000000")
            return outlines_of(
                [
                    Shape(area, task.classes[c], colour(c), "annotation")
                    for c, area in outlines.items()
                    if area
                ]
            )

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
            self.bench.canvas.clear(HEATMAP)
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
        self.shown_class.offer({task.classes[c]: c for c in [*task.lesions, *range(task.lesions.start)]})
        if scored:
            kinds = [kind for kind in scored.scores.heatmaps if result.whole or kind != Heatmap.ATTENTION]
            self.kind.offer({_KINDS[kind][0]: kind for kind in kinds})
            self.kind.select(self._kind_chosen if self._kind_chosen in kinds else kinds[0])
        elif slide.mpp:
            self._wants_live = True
            self.on_visibility()
        self._draw()

    def _draw(self) -> None:
        threshold = self.threshold.value() / 100
        self._threshold_text.setText(f"{threshold:.2f}")
        if not (result := self.source.result) or not result.scored:
            self._cells = np.empty((0, 0))
            self.top_patches.fill(0, None)
            self.bench.canvas.clear(HEATMAP)
            return
        task, scored, kind, shown = result.task, result.scored, self.kind.value, self.shown_class.value
        values = scored.scores.heatmap(shown, kind)
        self._cells, self._cell = scored.grid.raster(values), scored.grid.cell
        self._meaning.setText(_KINDS[kind][1])
        name = f"{task.classes[shown]}: {_KINDS[kind][0].lower()}"
        colours = heat_colours(task, shown, kind)
        cells = np.where(self._cells >= threshold, self._cells, np.nan)
        self.bench.canvas.show_heatmap(
            cells, self._cell, colours, name, lambda: _tiles(task, scored, shown, kind, threshold)
        )
        best = np.argsort(-values, kind="stable")[:_TOP_PATCHES]
        assert self.bench.canvas.slide
        owner = self.bench.slide_id or str(self.bench.canvas.slide.path)
        self._top = top = [Patch(owner, x, y, scored.grid.span) for x, y in scored.grid.coords[best].tolist()]
        colour = label_colour(task, shown)
        self.top_patches.fill(
            len(top), lambda i: Tile(top[i], colour, "Click to go there", f"{values[best[i]]:.2f}")
        )

    def _fly_to(self, position: int) -> None:
        self.bench.canvas.mark(*self._top[position][1:], fly=True)

    def _on_hover(self, x: float, y: float) -> None:
        line, place = int(y // self._cell), int(x // self._cell)
        inside = 0 <= line < self._cells.shape[0] and 0 <= place < self._cells.shape[1]
        value = self._cells[line, place] if inside else np.nan
        self.readout.setText("Under the cursor: " + ("no patch" if np.isnan(value) else f"{value:.3f}"))


def _tiles(task: Task, scored: ScoredSlide, shown: int, kind: Heatmap, threshold: float) -> Iterator[Shape]:
    values, name = scored.scores.heatmap(shown, kind), task.classes[shown]
    for (x, y), value in zip(scored.grid.coords.tolist(), values, strict=True):
        if value >= threshold:
            yield tile(x, y, scored.grid.span, name, label_colour(task, shown), {f"{name} {kind}": value})
