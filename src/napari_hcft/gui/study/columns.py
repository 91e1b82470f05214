"""The first rows of a label table, and a drop-down for each column that a study reads."""

from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QGridLayout, QLabel, QTableWidget, QTableWidgetItem, QWidget

from napari_hcft.cohort.table import Preview
from napari_hcft.gui.parts import Choice, column

_HINTS = {
    "slide": "The column that names each slide's file",
    "label": "The column with each slide's class",
    "patient": "The column that says whose slide it is. A patient's slides stay in one split.",
    "split": "The column that says train, val or test. Without one, the splits are drawn.",
}
_NEEDED = ("slide", "label")
_ROW_HEIGHT = 20


class ColumnChooser(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__(visible=False)
        self._preview: Preview | None = None
        self.choices = {role: Choice(hint) for role, hint in _HINTS.items()}
        self.table = QTableWidget(showGrid=False, editTriggers=QTableWidget.EditTrigger.NoEditTriggers)
        self.table.setSelectionMode(QTableWidget.SelectionMode.NoSelection)
        self.table.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.table.horizontalHeader().setStretchLastSection(True)
        self.table.verticalHeader().hide()
        self.table.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
        grid = QGridLayout()
        for number, (role, choice) in enumerate(self.choices.items()):
            line, side = divmod(number, 2)
            grid.addWidget(QLabel(role.capitalize()), line, 2 * side)
            grid.addWidget(choice, line, 2 * side + 1)
            grid.setColumnStretch(2 * side + 1, 1)
            choice.chosen.connect(self.changed)
        self.setLayout(column(self.table, grid))

    def show_preview(self, preview: Preview | None) -> None:
        """The user's choices stay for as long as the table has the same headings."""
        earlier, self._preview = self._preview, preview
        self.setVisible(preview is not None)
        if not preview:
            return
        self.table.clear()
        self.table.setColumnCount(len(preview.headings))
        self.table.setRowCount(len(preview.rows))
        self.table.setHorizontalHeaderLabels(preview.headings)
        for line, cells in enumerate(preview.rows):
            for place, cell in enumerate(cells):
                self.table.setItem(line, place, QTableWidgetItem(cell))
        self.table.resizeColumnsToContents()
        self.table.setFixedHeight((len(preview.rows) + 2) * _ROW_HEIGHT + 8)
        if not earlier or earlier.headings != preview.headings:
            for role, choice in self.choices.items():
                unfound = {} if role in preview.found else {"Choose…" if role in _NEEDED else "none": None}
                choice.offer(unfound | {heading: heading for heading in preview.headings})
                choice.select(preview.found.get(role))

    @property
    def complete(self) -> bool:
        return self._preview is not None and all(self.choices[role].value for role in _NEEDED)

    def chosen(self) -> dict[str, str]:
        """By role, the headings that differ from those found by name."""
        if not self._preview:
            return {}
        found = self._preview.found
        return {role: each.value for role, each in self.choices.items() if each.value != found.get(role)}
