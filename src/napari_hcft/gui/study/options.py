"""The choices for a new study beyond its slides and labels."""

from typing import Any, get_args

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QLineEdit, QWidget

from napari_hcft.gui.parts import Choice, PathField, column, folded, form, panel, row, suggest, tip
from napari_hcft.gui.pixel_size import PixelSizeBox
from napari_hcft.gui.settings_form import SettingsForm
from napari_hcft.models.presets import PRESETS
from napari_hcft.settings import EncoderSettings, PatchSettings, Recipe, merged
from napari_hcft.workflow.intake.datasets import DATASETS

_MAGNIFICATIONS = {"40×": 0.25, "20×": 0.5, "10×": 1, "5×": 2, "2.5×": 4, "other": None}
_SHOWN_ELSEWHERE = (
    "patches.mpp",
    "encoder.name",
    "encoder.weights",
    "encoder.imported_width",
    "encoder.imported_microns",
)


class StudyOptions(QWidget):
    """The form lays out `in_sight` among its own rows. The rest are folded away here."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.magnification = Choice("The magnification at which the model sees the tissue", _MAGNIFICATIONS)
        self.mpp = PixelSizeBox(value=PatchSettings().mpp, suffix=" µm per pixel", keyboardTracking=False)
        self.encoder = QLineEdit(EncoderSettings().name)
        self.encoder.setToolTip(tip(EncoderSettings.model_fields["name"].description or ""))
        suggest(self.encoder, PRESETS)
        self.in_sight = {"Magnification": row(self.magnification, self.mpp), "Encoder": self.encoder}
        self.setLayout(column(folded("Advanced", self._create_advanced())))
        self._show_magnification()
        self.magnification.chosen.connect(self._on_magnification)
        self.mpp.valueChanged.connect(self._show_magnification)
        self.dataset.chosen.connect(self._on_dataset)
        for field in (
            self.features,
            self.masks,
            self.splits,
            self.annotations,
            self.teach_from,
            self.weights,
            self.settings,
        ):
            field.changed.connect(self.changed)
        for signal in (
            self.recipe.chosen,
            self.complete_outlines.toggled,
            self.slide_mpp.valueChanged,
            self.mpp.valueChanged,
        ):
            signal.connect(self.changed)
        self.encoder.textChanged.connect(self.changed)

    def _create_advanced(self) -> QWidget:
        self.annotations = PathField("Lesion outlines, to score heatmaps")
        self.teach_from = PathField("Outlines of training slides, to learn from")
        self.complete_outlines = QCheckBox("These outlines hold every lesion")
        self.complete_outlines.setToolTip(tip("Then the rest of those slides is learnt as normal"))
        self.features = PathField("Made by CLAM, TRIDENT or STAMP")
        self.masks = PathField("Your own tissue masks or regions")
        self.splits = PathField("One of CLAM's split files", "Tables (*.csv)")
        self.groups = QLineEdit(placeholderText="benign=N,PB; malignant=DCIS,IC")
        self.groups.setToolTip(tip("Merge labels into classes"))
        self.dataset = Choice(
            "If the slide folder is one of these downloads, no table is needed",
            {"none": None} | {name: name for name in DATASETS},
        )
        self.weights = PathField("Instead of downloading", "Weights (*.safetensors *.pth *.pt *.bin)")
        self.recipe = Choice("Our settings, or the HC-FT paper's", {name: name for name in get_args(Recipe)})
        self.slide_mpp = PixelSizeBox(specialValueText="as the files say", keyboardTracking=False)
        self.slide_mpp.setToolTip(
            tip("Microns per pixel of the slides whose files do not say, or say wrongly")
        )
        self.settings = SettingsForm({"patches": "", "encoder": ""}, hidden=_SHOWN_ELSEWHERE)
        self.settings.show_section("patches", PatchSettings())
        self.settings.show_section("encoder", EncoderSettings())
        extras = {
            "Weights": self.weights,
            "Annotations": self.annotations,
            "Teach from": self.teach_from,
            "": self.complete_outlines,
            "Slides' pixel size": self.slide_mpp,
            "Masks": self.masks,
            "Features": self.features,
            "Splits": self.splits,
            "Groups": self.groups,
            "Data set": self.dataset,
            "Recipe": self.recipe,
        }
        return panel(column(form(extras), self.settings))

    def values(self) -> dict[str, Any]:
        """Arguments of `draft_study`."""
        in_sight: dict[str, Any] = {
            "encoder": {"name": self.encoder.text().strip(), "weights": self.weights.path}
        }
        in_sight["patches"] = {"mpp": self.mpp.value()}
        return {
            "features": self.features.path,
            "masks": self.masks.path,
            "splits": self.splits.path,
            "dataset": self.dataset.value,
            "annotations": self.annotations.path,
            "teach_from": self.teach_from.path,
            "complete_outlines": self.complete_outlines.isChecked(),
            "recipe": self.recipe.value,
            "settings": merged(self.settings.changes(), in_sight),
            "slide_mpp": self.slide_mpp.value() or None,
        }

    def _on_magnification(self) -> None:
        if self.magnification.value:
            self.mpp.setValue(self.magnification.value)
        else:
            self.mpp.setFocus()

    def _show_magnification(self) -> None:
        self.magnification.select(None)
        self.magnification.select(self.mpp.value())

    def _on_dataset(self) -> None:
        if known := DATASETS.get(self.dataset.value):
            patches = PatchSettings(**known.settings.get("patches", {}))
            self.settings.show_section("patches", patches)
            self.mpp.setValue(patches.mpp)
        self.changed.emit()
