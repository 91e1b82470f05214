"""Loss curves, live or as they were recorded."""

from collections.abc import Sequence

import pyqtgraph

from napari_hcft.progress import Epoch

_TRAINING, _VALIDATION, _INK = "#56B4E9", "#E69F00", "#888888"


class LossCurves(pyqtgraph.PlotWidget):
    def __init__(self, title: str) -> None:
        super().__init__(background=None, enableMenu=False)
        self.setFixedHeight(165)
        self.setStyleSheet("background: transparent; border: none;")
        plot = self.getPlotItem()
        plot.setTitle(title, color=_INK, size="9pt")
        plot.setMouseEnabled(False, False)
        plot.hideButtons()
        # Below the axis, since a legend would lie over the curves.
        key = f'<font color="{_TRAINING}">training</font>, <font color="{_VALIDATION}">validation</font>'
        plot.setLabel("bottom", key, color=_INK)
        for side in ("left", "bottom"):
            plot.getAxis(side).setPen(_INK)
            plot.getAxis(side).setTextPen(_INK)
            plot.getAxis(side).setStyle(maxTickLevel=0)
        self.training, self.validation = (
            plot.plot(pen=pyqtgraph.mkPen(colour, width=2), antialias=True)
            for colour in (_TRAINING, _VALIDATION)
        )
        self._shown: Sequence[Epoch] = ()

    def show_epochs(self, epochs: Sequence[Epoch]) -> None:
        if epochs != self._shown:
            self._shown, numbers = epochs, list(range(1, len(epochs) + 1))
            self.training.setData(numbers, [epoch.training_loss for epoch in epochs])
            self.validation.setData(numbers, [epoch.validation_loss for epoch in epochs])
