"""Choosing the round, or the model file, whose opinion to show."""

from pathlib import Path

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFileDialog, QWidget

from napari_hcft.gui.parts import Choice, button, row
from napari_hcft.gui.workbench import Workbench
from napari_hcft.workflow.status import RoundStatus


class ModelChooser(QWidget):
    """It follows the best round until the user chooses."""

    chosen = Signal()
    flipping = Signal()

    def __init__(self, bench: Workbench) -> None:
        super().__init__()
        self._bench = bench
        self._files: list[Path] = []
        self._wanted: int | Path | None = None
        self._shown: int | Path | None = None
        self._shown_before: int | Path | None = None
        self.choice = Choice("The round, or the model file, whose opinion to show")
        self.flip_button = button(
            "Flip", "Switch between this model and the one shown before (at first, round 0)", self._flip
        )
        browse = button("Model file…", "Use a model.safetensors file", self._browse)
        self.setLayout(row(self.choice, self.flip_button, browse))
        self.layout().setStretch(0, 1)
        self.choice.chosen.connect(lambda: self.choose(self.choice.value))
        bench.study_opened.connect(self._start_afresh)

    @property
    def value(self) -> int | Path | None:
        return self.choice.value

    def choose(self, model: int | Path) -> None:
        """A round that has only just finished is shown as soon as it is on offer."""
        self._wanted = model
        self.offer()
        self.chosen.emit()

    def use_file(self, path: Path) -> None:
        self._files = [*(file for file in self._files if file != path), path]
        self.choose(path)

    def offer(self) -> None:
        status = self._bench.snapshot.status if self._bench.snapshot else None
        best = status.best_round if status else None
        rounds = {
            _title(made, best): made.round for made in (status.rounds if status else ()) if not made.damaged
        }
        self.choice.offer(rounds | {str(path): path for path in self._files})
        self.choice.select(best if self._wanted is None else self._wanted)
        self.flip_button.setEnabled(self.choice.count() > 1)
        if self.value != self._shown:
            self._shown_before, self._shown = self._shown, self.value

    def _start_afresh(self) -> None:
        self._wanted = self._shown = self._shown_before = None

    def _flip(self) -> None:
        self.flipping.emit()
        self.choice.setCurrentIndex(0 if self.choice.currentIndex() else 1)
        self.choice.select(self._shown_before)
        self.choose(self.choice.value)

    def _browse(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open a model", "", "Models (*.safetensors)")[0]:
            self.use_file(Path(path))


def _title(made: RoundStatus, best: int | None) -> str:
    notes = {"quick": made.record.quick, "best": made.round == best, "outdated": bool(made.outdated)}
    return ", ".join([f"Round {made.round}", *(note for note, applies in notes.items() if applies)])
