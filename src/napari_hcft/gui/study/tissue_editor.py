"""Showing a slide's tissue mask, and keeping what is painted on it."""

from functools import partial

import numpy as np
from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QMessageBox, QWidget

from napari_hcft.gui.background import Background
from napari_hcft.gui.canvas import TISSUE
from napari_hcft.gui.parts import button, column, panel, row, text
from napari_hcft.gui.workbench import Workbench
from napari_hcft.slides.tissue import Tissue
from napari_hcft.workflow.study import Study


class TissueEditor(QWidget):
    def __init__(self, bench: Workbench, background: Background) -> None:
        super().__init__()
        self._bench = bench
        self._background = background
        self._editing: tuple[Study, str, Tissue] | None = None
        self.open_button = button(
            "This slide's tissue…", "See, and repaint, where patches are taken from", self._open
        )
        self.paint_button = button("Paint", "Add tissue", partial(self._use, "paint"))
        self.erase_button = button("Erase", "Remove pen, folds or debris", partial(self._use, "erase"))
        self.save_button = button("Save", "Use this mask from the next round on", self._save, primary=True)
        self.reset_button = button("Reset", "Go back to the detected mask", self._reset)
        tools = row(
            self.paint_button,
            self.erase_button,
            self.reset_button,
            button("Close", "Leave the mask as it was", self._close),
            self.save_button,
        )
        self._tools = panel(
            column(text("Patches are taken from the green area. [ and ] resize the brush."), tools)
        )
        self.sheet_button = button(
            "All slides' tissue…",
            "Open the contact sheets, to check every mask at a glance",
            self._show_sheets,
        )
        self._openers = panel(row(self.open_button, self.sheet_button))
        self.setLayout(column(self._openers, self._tools))
        self._close()
        bench.slide_leaving.connect(self.leave)
        bench.slide_changed.connect(self._close)

    def _show_sheets(self) -> None:
        sheets = self._bench.snapshot.contact_sheets() if self._bench.snapshot else []
        if not sheets:
            self._bench.problem.emit(
                "This study has no contact sheets. They are made when its tissue is found."
            )
        else:
            QDesktopServices.openUrl(
                QUrl.fromLocalFile(str(sheets[0] if len(sheets) == 1 else sheets[0].parent))
            )

    def _open(self) -> None:
        if (study := self._bench.study) and (name := self._bench.slide_id):
            self._background.run(lambda: (study, name, study.tissue(name)), self._on_read, topic="tissue")

    def _on_read(self, editing: tuple[Study, str, Tissue]) -> None:
        self._editing = editing
        self._bench.canvas.paint_tissue(editing[2])
        self._bench.canvas.camera.show_whole_slide()
        self._openers.hide()
        self._tools.show()

    def _use(self, mode: str) -> None:
        if layer := self._bench.canvas.layer(TISSUE):
            self._bench.viewer.layers.selection.active = layer
            layer.mode = mode
        else:
            self._open()

    def _painted(self) -> Tissue | None:
        """The mask as it is now, if that differs from the stored one."""
        layer = self._bench.canvas.layer(TISSUE)
        if not (layer and self._editing) or np.array_equal(layer.data > 0, self._editing[2].mask):
            return None
        return Tissue(layer.data > 0, self._editing[2].downsample)

    def _save(self) -> None:
        if self._editing and (tissue := self._painted()):
            study, name, _ = self._editing
            self._background.run(partial(study.keep_tissue, name, tissue), lambda _: self._on_saved())
        else:
            self._close()

    def _on_saved(self) -> None:
        self._close()
        self._bench.refresh()

    def _reset(self) -> None:
        if self._editing:
            study, name, _ = self._editing
            self._background.run(partial(study.keep_tissue, name, None), lambda _: self._open())

    def close_if_untouched(self) -> None:
        if not self._painted():
            self._close()

    def leave(self) -> None:
        question = "Save the changes to the tissue mask?"
        if (
            self._painted()
            and QMessageBox.question(self, "Tissue mask", question) == QMessageBox.StandardButton.Yes
        ):
            self._save()
        self._close()

    def _close(self) -> None:
        self._editing = None
        self._background.forget("tissue")
        self._bench.canvas.remove(TISSUE)
        self._tools.hide()
        self._openers.show()
        self.open_button.setEnabled(self._bench.slide_id is not None)
