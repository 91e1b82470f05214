"""The controls for correcting the map on the slide."""

from functools import partial

import shapely
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QWidget

from napari_hcft import Split
from napari_hcft.exchange.colours import label_colour
from napari_hcft.exchange.geojson import Shape
from napari_hcft.gui.canvas import REGIONS
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.heatmaps.corrections import Corrections
from napari_hcft.gui.keys import Keys
from napari_hcft.gui.outlines import outlines_of
from napari_hcft.gui.parts import (
    Choice,
    Segments,
    button,
    column,
    emphasise,
    heading,
    note,
    panel,
    row,
    swatch,
    tip,
)
from napari_hcft.gui.quick_round import QuickRound
from napari_hcft.gui.sketchpad import Tool

_HINTS = {
    Tool.MOVE: "Where the map is wrong, take the brush or the polygon.",
    Tool.BRUSH: "Paint. [ and ] resize the brush; the right button moves.",
    Tool.POLYGON: "Click its corners, or drag around it. Return closes it.",
}
_BRUSH_STEP = 1.25


class CorrectionTools(QWidget):
    started = Signal()
    """The user has taken up a tool, and should see the round that corrections build on."""

    def __init__(self, dock: Dock, corrections: Corrections) -> None:
        super().__init__()
        self._dock, self._bench, self._corrections = dock, dock.bench, corrections
        self._pad = dock.bench.navigator.sketchpad
        self._create_controls()
        self._connect()
        self._show()

    def _create_controls(self) -> None:
        self.tool = Segments(
            {
                Tool.MOVE: "Move and zoom (Esc)",
                Tool.BRUSH: "Label what you paint over (B)",
                Tool.POLYGON: "Label what you draw around (P)",
            }
        )
        self.label = Choice("What the area that you draw really is")
        self.undo_button = button("Undo", "Withdraw your last region (Ctrl+Z)", self._corrections.undo)
        self.status = note()
        self.preview = QCheckBox("Preview", checked=True)
        self.preview.setToolTip(tip("Show an estimate of the map and the call after a quick round"))
        self.quick = QuickRound(self._dock, self._corrections.background)
        tools = row(self.tool, self.label, self.undo_button)
        tools.setStretch(1, 1)
        self._tools = panel(tools)
        self.setLayout(
            column(
                heading("Correct"),
                self._tools,
                self.status,
                row(self.preview, None, self.quick.button),
                self.quick.meter,
            )
        )

    def _connect(self) -> None:
        self.keys = Keys(self, self._bench.window, enabled=False)
        self.keys.bind("B", partial(self.use, Tool.BRUSH))
        self.keys.bind("P", partial(self.use, Tool.POLYGON))
        self.keys.bind("Esc", self._escape)
        self.keys.bind("Return", self._pad.finish)
        self.keys.bind("[", partial(self._pad.resize_brush, 1 / _BRUSH_STEP), repeats=True)
        self.keys.bind("]", partial(self._pad.resize_brush, _BRUSH_STEP), repeats=True)
        self.keys.bind("Ctrl+Z", self._corrections.undo)
        self.keys.bind("Ctrl+Shift+Z", self._corrections.redo)
        self.tool.chosen.connect(lambda: self.use(self.tool.value))
        self.label.chosen.connect(self._on_label)
        self._pad.drawn.connect(self._on_drawn)
        self._corrections.changed.connect(self._show)
        self._corrections.missed.connect(self._on_missed)
        self._bench.slide_leaving.connect(self._pad.discard)
        self._bench.slide_changed.connect(self._show)
        self._bench.study_changed.connect(self._show)

    def activate(self, active: bool) -> None:
        self.keys.enable(active)
        if not active:
            self.use(Tool.MOVE)

    def use(self, tool: Tool) -> None:
        if not self._corrections.possible:
            tool = Tool.MOVE
        self.tool.select(tool)
        self._pad.use(tool)
        if tool != Tool.MOVE:
            self._bench.canvas.show_map(True)
            self._corrections.warm_up()
            self.started.emit()
        self.status.setText(self._status())

    def _escape(self) -> None:
        if self._pad.drawing:
            self._pad.discard()
        else:
            self.use(Tool.MOVE)

    def _on_label(self) -> None:
        self._pad.colour = self._colour(self.label.value)

    def _colour(self, label: int) -> str:
        return label_colour(self._dock.snapshot.settings.task, label)

    def _on_drawn(self, area: shapely.Geometry) -> None:
        self._dock.dismiss_problem()
        names = self._dock.snapshot.settings.task.patch_labels
        self._corrections.draw(area, names[self.label.value] if self.label.value >= 0 else None)

    def _on_missed(self) -> None:
        self._dock.show_problem("That region is saved, but no scored patch lies under it.")

    def _show(self) -> None:
        snapshot, current, possible = (
            self._bench.snapshot,
            self._corrections.current,
            self._corrections.possible,
        )
        self.setVisible(bool(snapshot and self._bench.slide_id))
        if not possible:
            self.use(Tool.MOVE)
        if not snapshot:
            return
        task = snapshot.settings.task
        names = dict(enumerate(task.classes))
        if not task.has_normal:  # There must be a way to say "no lesion".
            names |= {
                task.hard_negative(each): task.label_name(task.hard_negative(each)) for each in task.lesions
            }
        self.label.offer({name: number for number, name in names.items()} | {"an artefact": -1})
        for place, number in enumerate([*names, -1]):
            self.label.setItemIcon(place, swatch(self._colour(number)))
        self._on_label()
        unlearnt = bool(current and current.unlearnt)
        self._tools.setVisible(possible)
        self.undo_button.setEnabled(bool(current and current.can_undo))
        self.preview.setVisible(possible)
        self.preview.setEnabled(unlearnt)
        self.quick.button.setVisible(possible or len(snapshot.status.rounds) == 1)
        self.quick.button.setText("Keep as a quick round" if possible else "Quick round")
        emphasise(self.quick.button, unlearnt)
        self.quick.enable_if_idle()
        self.status.setText(self._status())
        shapes = [
            Shape(
                each.area,
                task.label_name(each.label) if each.label >= 0 else str(each.verdict),
                self._colour(each.label),
                "annotation",
            )
            for each in (current.regions if current else ())
        ]
        self._bench.canvas.show_outlines(REGIONS, outlines_of(shapes))

    def _status(self) -> str:
        snapshot, slide = self._bench.snapshot, self._bench.slide_id
        if not (snapshot and slide):
            return ""
        if not self._corrections.possible:
            return "The map can be corrected once a round has a patch classifier. A quick round gives one."
        split, current = snapshot.slides[slide].split, self._corrections.current
        correcting = self.tool.value != Tool.MOVE or bool(current and current.regions)
        if split != Split.TRAIN and correcting:
            return f"⚠ This is a {split} slide. What you draw is saved, but teaches nothing and moves no map."
        return _HINTS[self.tool.value]
