"""Choosing which map to show, and how."""

from collections.abc import Sequence

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QCheckBox, QLabel, QSlider, QWidget

from napari_hcft.gui.canvas import Canvas
from napari_hcft.gui.overlay import Style
from napari_hcft.gui.parts import Choice, Segments, column, form, note, row, tip
from napari_hcft.metrics.scores import Heatmap
from napari_hcft.settings import Task

KINDS = {
    Heatmap.IN_CONTEXT: ("In context", "Each patch together with its neighbours."),
    Heatmap.PROBABILITY: ("Class probability", "The slide classifier's view of each patch."),
    Heatmap.ATTENTION: ("Attention", "Where it looked. Normal slides have hot spots too."),
    Heatmap.PATCH_CLASSIFIER: ("Patch classifier", "Each patch alone, as this round learnt it."),
}
ALL_LESIONS, UNFAMILIAR = "all", "unfamiliar tissue"
_FIRST_THRESHOLDS = {Style.SMOOTH: 0, Style.PATCHES: 0, Style.OUTLINE: 50}


class MapControls(QWidget):
    changed = Signal()

    def __init__(self, canvas: Canvas) -> None:
        super().__init__()
        self._canvas = canvas
        self._wanted_kind: Heatmap | None = None
        self._thresholds = dict(_FIRST_THRESHOLDS)
        self.kind, self.shown_class = Choice("What the colours mean"), Choice("The class whose map to show")
        self.look = Segments(
            {
                Style.SMOOTH: "Colour that blends from patch to patch",
                Style.OUTLINE: "Only a line around what scores high, so that the tissue can be seen",
                Style.PATCHES: "Each patch's own value",
            }
        )
        self.threshold = QSlider(Qt.Orientation.Horizontal, maximum=100)
        self.meaning = note()
        self.map_shown = QCheckBox("Show the map  [H]", checked=canvas.map_shown)
        self.annotations = QCheckBox(
            "Annotations", checked=True, toolTip=tip("Outline them, if there are any")
        )
        self._threshold_title, self._threshold_text = QLabel(), QLabel(minimumWidth=34)
        fields = form({"Map": row(self.kind, self.shown_class), "": self.meaning, "Style": self.look})
        fields.addRow(self._threshold_title, row(self.threshold, self._threshold_text))
        self.setLayout(column(fields, row(self.map_shown, self.annotations, None)))
        self.kind.chosen.connect(self._on_kind)
        self.shown_class.chosen.connect(self.changed)
        self.look.chosen.connect(self._on_style)
        self.threshold.valueChanged.connect(self._on_threshold)
        self.map_shown.toggled.connect(canvas.show_map)
        canvas.map_changed.connect(self._on_map_changed)
        self._on_style()

    def offer_classes(self, task: Task, *, tells_unfamiliar: bool) -> None:
        """Several lesions are shown together at first, so that no slide opens on another class's map."""
        options: dict[str, object] = {}
        if len(task.lesions) > 1:
            options["All lesions"] = ALL_LESIONS
        for number in [*task.lesions, *range(task.lesions.start)]:
            options[task.classes[number]] = number
        self.shown_class.offer(options | ({UNFAMILIAR: UNFAMILIAR} if tells_unfamiliar else {}))

    def offer_kinds(self, kinds: Sequence[Heatmap]) -> None:
        """The kind stays as it was. If this model does not have it, that is said."""
        self.kind.offer({KINDS[kind][0]: kind for kind in kinds})
        wanted = self._wanted_kind or kinds[0]
        if wanted in kinds:
            self.kind.select(wanted)
            self.meaning.setText(KINDS[wanted][1])
        else:
            self.kind.select(kinds[0])
            self.meaning.setText(f"⚠ Another kind of map: this model has no {KINDS[wanted][0].lower()}.")

    def hold_kind(self) -> None:
        """Stay with the kind of map on show, so that two models are compared like for like."""
        self._wanted_kind = self._wanted_kind or self.kind.value

    def release_kind(self) -> None:
        self._wanted_kind = None

    def _on_kind(self) -> None:
        self._wanted_kind = self.kind.value
        self.meaning.setText(KINDS[self.kind.value][1])
        self.changed.emit()

    def _on_style(self) -> None:
        self._threshold_title.setText("Outline at" if self.look.value == Style.OUTLINE else "Hide below")
        self.threshold.setValue(self._thresholds[self.look.value])
        self._on_threshold()

    def _on_threshold(self) -> None:
        self._thresholds[self.look.value] = self.threshold.value()
        self._threshold_text.setText(f"{self.threshold.value() / 100:.2f}")
        self.changed.emit()

    def _on_map_changed(self) -> None:
        self.map_shown.setChecked(self._canvas.map_shown)
