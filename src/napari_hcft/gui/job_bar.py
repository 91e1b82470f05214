"""The buttons that start and stop a worker's job, and its progress."""

from qtpy.QtWidgets import QPushButton, QWidget

from napari_hcft.gui.background import Worker
from napari_hcft.gui.parts import Meter, button, column


class JobBar(QWidget):
    def __init__(self, worker: Worker, start_button: QPushButton, cancel_hint: str) -> None:
        super().__init__()
        self._worker, self._start_button = worker, start_button
        self._cancel_button, self._meter = button("Cancel", cancel_hint, worker.cancel), Meter()
        self.setLayout(column(start_button, self._cancel_button, self._meter))
        worker.message.connect(self._meter.advance)
        worker.started.connect(self._update)
        worker.ended.connect(self._update)
        self._update()

    def _update(self, *_: object) -> None:
        running = self._worker.job is not None
        self._start_button.setVisible(not running)
        self._cancel_button.setVisible(running)
        if running:
            self._meter.wait()
        else:
            self._meter.hide()
