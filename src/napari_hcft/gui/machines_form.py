"""Choosing where a job runs."""

from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QLineEdit, QWidget

from napari_hcft.gui.parts import form, tip


class MachinesForm(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.device = QLineEdit(
            placeholderText="auto",
            toolTip=tip("cpu, cuda or mps; or several GPUs, as in cuda:0,cuda:1, or all"),
        )
        self.scheduler = QLineEdit(
            placeholderText="none, or tls://host:8786",
            toolTip=tip("A dask scheduler whose workers share the study's folders"),
        )
        self.setLayout(form({"Device": self.device, "Scheduler": self.scheduler}))
        for line in (self.device, self.scheduler):
            line.textChanged.connect(self.changed)

    def values(self) -> dict[str, Any]:
        return {
            "device": self.device.text().strip() or "auto",
            "scheduler": self.scheduler.text().strip() or None,
        }
