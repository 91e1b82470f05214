"""Small widgets that the docks share. Users' text is always shown as plain text."""

import html
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt, Signal
from qtpy.QtGui import QColor, QIcon, QPainter, QPixmap
from qtpy.QtWidgets import (
    QBoxLayout,
    QButtonGroup,
    QComboBox,
    QCompleter,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLayout,
    QLineEdit,
    QMessageBox,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible

from napari_hcft.progress import Pace, Progress

_ACCENT = "background: #0072B2; color: white;"


def text(content: str = "", *, style: str = "") -> QLabel:
    label = QLabel(content, textFormat=Qt.TextFormat.PlainText, wordWrap=True)
    # Long names must not widen the dock.
    label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    label.setStyleSheet(style)
    return label


def heading(content: str = "") -> QLabel:
    return text(content, style="font-weight: 600;")


def note(content: str = "") -> QLabel:
    """Secondary text, in a grey that shows in both themes."""
    return text(content, style="color: #8C929C;")


def tip(content: str) -> str:
    """Qt reads tooltips as HTML."""
    return f"<qt>{html.escape(content).replace(chr(10), '<br>')}</qt>"


def button(title: str, hint: str, action: Callable[[], object], *, primary: bool = False) -> QPushButton:
    made = QPushButton(title.replace("&", "&&"), toolTip=tip(hint))
    made.clicked.connect(lambda: action())
    emphasise(made, primary)
    return made


def emphasise(button: QPushButton, primary: bool) -> None:
    button.setStyleSheet(f"QPushButton:enabled {{ {_ACCENT} font-weight: 600; }}" if primary else "")


def quick_round_button(action: Callable[[], object]) -> QPushButton:
    hint = "Learn new heatmaps from the chosen patches and your verdicts, in seconds"
    return button("Quick round", hint, action)


def progress_bar() -> QProgressBar:
    return QProgressBar(textVisible=False, maximumHeight=8, styleSheet=f"QProgressBar::chunk {{ {_ACCENT} }}")


def confirm(parent: QWidget, title: str, question: str) -> bool:
    """Ask, with No as the answer that Return and Esc give."""
    yes, no = QMessageBox.StandardButton.Yes, QMessageBox.StandardButton.No
    box = QMessageBox(QMessageBox.Icon.Question, title, question, yes | no, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setDefaultButton(no)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    return box.exec() == yes


def swatch(colour: str) -> QIcon:
    square = QPixmap(10, 10)
    square.fill(QColor(colour))
    return QIcon(square)


def _filled(layout: QBoxLayout, items: Iterable[QWidget | QLayout | None]) -> Any:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(6)
    for item in items:
        if item is None:
            layout.addStretch(1)
        elif isinstance(item, QWidget):
            layout.addWidget(item)
        else:
            layout.addLayout(item)
    return layout


def row(*items: QWidget | QLayout | None) -> QHBoxLayout:
    """None is a stretch."""
    return _filled(QHBoxLayout(), items)


def column(*items: QWidget | QLayout | None) -> QVBoxLayout:
    return _filled(QVBoxLayout(), items)


def form(rows: dict[str, QWidget | QLayout]) -> QFormLayout:
    layout = QFormLayout()
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for title, field in rows.items():
        layout.addRow(title, field)
    return layout


def panel(layout: QLayout) -> QWidget:
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def scrolling(layout: QLayout) -> QScrollArea:
    area = QScrollArea(widgetResizable=True, frameShape=QScrollArea.Shape.NoFrame)
    area.setWidget(panel(layout))
    return area


def _arrow(glyph: str) -> QIcon:
    """In a grey that shows in both themes."""
    picture = QPixmap(16, 16)
    picture.fill(Qt.GlobalColor.transparent)
    with QPainter(picture) as painter:
        painter.setPen(QColor("#999999"))
        painter.drawText(picture.rect(), Qt.AlignmentFlag.AlignCenter, glyph)
    return QIcon(picture)


def suggest(line: QLineEdit, options: Iterable[str]) -> None:
    """Give a field that takes any text an arrow that lists the usual ones."""
    completer = QCompleter(list(options), line)
    completer.setCompletionMode(QCompleter.CompletionMode.UnfilteredPopupCompletion)
    completer.setMaxVisibleItems(12)
    completer.popup().setParent(line, Qt.WindowType.Popup)  # So that it takes napari's theme.
    line.setCompleter(completer)
    arrow = line.addAction(_arrow("▾"), QLineEdit.ActionPosition.TrailingPosition)
    arrow.triggered.connect(lambda: (line.setFocus(), completer.complete()))


def folded(title: str, content: QWidget) -> QCollapsible:
    section = QCollapsible(title, expandedIcon=_arrow("▾"), collapsedIcon=_arrow("▸"))
    section.layout().setContentsMargins(0, 0, 0, 0)
    section.addWidget(content)
    return section


class Choice(QComboBox):
    """A combo box of values. `chosen` is for the user's choices only."""

    chosen = Signal()

    def __init__(self, hint: str, options: dict[str, Any] | None = None) -> None:
        super().__init__(toolTip=tip(hint))
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(5)
        self._values: list[Any] = []
        self.offer(options or {})
        self.activated.connect(self.chosen)

    @property
    def value(self) -> Any:
        return self._values[self.currentIndex()] if self._values else None

    def offer(self, options: dict[str, Any]) -> None:
        """Replace the options, keeping the choice if it is still among them."""
        if list(options.items()) != [(self.itemText(i), value) for i, value in enumerate(self._values)]:
            earlier = self.value
            self.clear()
            self._values = list(options.values())
            self.addItems(list(options))
            self.select(earlier)

    def select(self, value: Any) -> None:
        if value in self._values:
            self.setCurrentIndex(self._values.index(value))


class Segments(QWidget):
    """A row of buttons, of which one is down. `options` gives each one's title and its hint."""

    chosen = Signal()

    def __init__(self, options: Mapping[Any, str]) -> None:
        super().__init__(styleSheet=f"QPushButton:checked {{ {_ACCENT} }}")
        self.buttons = {value: button(str(value), hint, self.chosen.emit) for value, hint in options.items()}
        group = QButtonGroup(self)
        for each in self.buttons.values():
            each.setCheckable(True)
            group.addButton(each)
        group.buttons()[0].setChecked(True)
        self.setLayout(row(*self.buttons.values()))
        self.layout().setSpacing(2)

    @property
    def value(self) -> Any:
        return next(value for value, each in self.buttons.items() if each.isChecked())

    def select(self, value: Any) -> None:
        self.buttons[value].setChecked(True)


class PathField(QWidget):
    """A path to type, paste or browse for. With `files`, a name filter, it is a file; otherwise a folder."""

    changed = Signal()

    def __init__(self, hint: str, files: str = "") -> None:
        super().__init__(toolTip=tip(hint))
        self._hint, self._files = hint, files
        self.line = QLineEdit(placeholderText=hint)
        self.line.editingFinished.connect(self._on_edited)
        self.setLayout(row(self.line, button("Browse…", hint, self._browse)))

    @property
    def path(self) -> Path | None:
        typed = self.line.text().strip().strip('"')
        return Path(typed).expanduser() if typed else None

    def set_path(self, path: Path | str) -> None:
        self.line.setText(str(path))
        self.changed.emit()

    def _on_edited(self) -> None:
        if self.line.isModified():
            self.line.setModified(False)
            self.changed.emit()

    def _browse(self) -> None:
        if self._files:
            chosen, _ = QFileDialog.getOpenFileName(self, self._hint, self.line.text(), self._files)
        else:
            chosen = QFileDialog.getExistingDirectory(self, self._hint, self.line.text())
        if chosen:
            self.set_path(chosen)


class Meter(QWidget):
    """A stage's name, its progress and the time left. Hidden when nothing is running."""

    def __init__(self) -> None:
        super().__init__(visible=False)
        self.title, self._detail = heading(), text()
        self._bar = progress_bar()
        self._pace = Pace()
        self.setLayout(column(self.title, self._bar, self._detail))

    def wait(self, title: str = "Starting…") -> None:
        self._pace = Pace()
        self.title.setText(title)
        self._detail.clear()
        self._bar.setRange(0, 0)
        self.show()

    def advance(self, progress: Progress) -> None:
        self._pace.note(progress)
        self.title.setText(progress.title)
        self._detail.setText(self._pace.detail(progress))
        self._bar.setRange(0, 1000)
        self._bar.setValue(round(1000 * progress.done / progress.total))
        self.show()
