"""The Export dock."""

from collections import Counter
from functools import partial
from pathlib import Path

import napari
from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QCheckBox

from napari_hcft.cohort.entries import Split
from napari_hcft.execution.jobs import Ended
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.job_bar import JobBar
from napari_hcft.gui.parts import (
    Choice,
    PathField,
    button,
    column,
    form,
    heading,
    note,
    panel,
    text,
    tip,
)
from napari_hcft.workflow.review.filters import PatchFilter, PatchSet
from napari_hcft.workflow.study import Study

_FORMATS = {
    "patches": (
        "Patch images",
        "One folder of PNG files per label, as torchvision's ImageFolder reads, and a manifest.",
    ),
    "geojson": ("Patch outlines for QuPath", "One GeoJSON file per slide. Drop it on the slide in QuPath."),
    "heatmaps": ("Heatmaps", "For each slide, a picture, and a TIFF of the values with their scale."),
    "lesions": ("Lesions for QuPath", "Classified outlines for each slide, and a table of their sizes."),
    "encoder": (
        "Encoder for timm",
        "The round's encoder and its normalisation, as a folder that timm loads.",
    ),
    "report": ("Report", "One web page with the results, curves, mistakes, clusters and settings."),
    "clam": ("Features for CLAM", "Each slide's features and coordinates, in CLAM's folders."),
    "trident": ("Features for TRIDENT", "Each slide's features and coordinates, as TRIDENT writes them."),
    "stamp": ("Features for STAMP", "Each slide's features, with coordinates in microns."),
}
_SETS = {
    PatchSet.POSITIVE: "Positives",
    PatchSet.NORMAL: "Normal patches",
    PatchSet.HARD_NEGATIVE: "Hard negatives",
    PatchSet.UNSURE: "Unsure, in a folder of their own",
    PatchSet.DROPPED: "Dropped",
}
_TICKED = (PatchSet.POSITIVE, PatchSet.NORMAL, PatchSet.HARD_NEGATIVE)


class ExportDock(Dock):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self._worker = self.bench.exports
        self._written: Path | None = None
        self._suggested: Path | None = None
        self._create_controls()
        self._connect()
        self.follow_study(self.bench.study_changed, self._on_study_changed)

    def _create_controls(self) -> None:
        self.format = Choice("What to write", {title: key for key, (title, _) in _FORMATS.items()})
        self.round = Choice("The round to export from")
        self.patch_class = Choice("One class, with its hard negatives")
        self.split = Choice("The slides to export from")
        self.cluster = Choice("One cluster, numbered as in the Review dock")
        self.sets = {member: QCheckBox(title, checked=member in _TICKED) for member, title in _SETS.items()}
        self.reviewed_only = QCheckBox("Only patches with a verdict")
        self.pseudonyms = QCheckBox(
            "Replace ids with pseudonyms", toolTip=tip("The key stays in the study's folder")
        )
        self.folder = PathField("A new or empty folder")
        self._meaning, self.count, self.outcome = note(), heading(), text()
        self.by_label = text()
        self.export_button = button("Export", "Write the files", self._export, primary=True)
        job = JobBar(self._worker, self.export_button, "Stop, and write nothing")
        self._open_button = button("Show the folder", "Open it in the file manager", self._show_folder)
        self._patch_filters = panel(
            column(form({"Cluster": self.cluster}), *self.sets.values(), self.reviewed_only)
        )
        self._filters = panel(form({"Round": self.round, "Class": self.patch_class, "Split": self.split}))
        layout = column(
            self.format,
            self._meaning,
            self._filters,
            self._patch_filters,
            self.count,
            self.by_label,
            self.pseudonyms,
            self.folder,
            job,
            self.outcome,
            self._open_button,
            None,
        )
        layout.setSpacing(10)
        self._page = self.add_page(layout)
        self._open_button.hide()

    def _connect(self) -> None:
        self.bench.study_opened.connect(self.folder.line.clear)
        self.format.chosen.connect(self._on_format)
        for choice in (self.round, self.patch_class, self.split, self.cluster):
            choice.chosen.connect(self._recount)
        for box in (*self.sets.values(), self.reviewed_only):
            box.toggled.connect(self._recount)
        self._worker.ended.connect(self._on_ended)

    @property
    def _of_patches(self) -> bool:
        return self.format.value in ("patches", "geojson")

    def on_visibility(self) -> None:
        if self.in_front and self.bench.snapshot:
            self._on_study_changed()

    def _on_format(self) -> None:
        self.round.offer({})
        self._on_study_changed()

    def _on_study_changed(self) -> None:
        snapshot = self.snapshot
        if not snapshot.status.rounds:
            self.show_hint(
                "Nothing to export yet.\n\nRound 0 gives heatmaps, and later rounds give labelled patches."
            )
            return
        self.show_page(self._page)
        numbers = sorted(range(len(snapshot.status.rounds)), key=lambda n: n != snapshot.status.best_round)
        offered = self.round.count()
        self.round.offer(
            {f"Round {n}": n for n in (reversed(snapshot.selections) if self._of_patches else numbers)}
        )
        if self.round.count() != offered:
            self.round.setCurrentIndex(0)
        self.patch_class.offer({"All": None} | {name: name for name in snapshot.settings.task.classes})
        self.split.offer({"train and val" if self._of_patches else "All": None} | {s.value: s for s in Split})
        self._meaning.setText(_FORMATS[self.format.value][1])
        self._patch_filters.setVisible(self._of_patches)
        self._filters.setVisible(self.format.value != "report")
        if self.folder.path in (None, self._suggested):
            self._suggested = snapshot.new_export_folder(self.format.value)
            self.folder.set_path(self._suggested)
        if self.in_front:
            self._recount()

    def _filter(self) -> PatchFilter:
        classes, splits, clusters = (
            [] if c.value is None else [c.value] for c in (self.patch_class, self.split, self.cluster)
        )
        if not self._of_patches:
            return PatchFilter(classes=classes, splits=splits)
        sets = [member for member, box in self.sets.items() if box.isChecked()]
        return PatchFilter(sets, classes, clusters, splits, self.reviewed_only.isChecked())

    def _recount(self) -> None:
        study, number, only = self.study, self.round.value, self._filter()
        self.background.forget("count")
        self.by_label.clear()
        self.export_button.setEnabled(not self._of_patches)
        if not self._of_patches:
            self.count.clear()
        elif number is None:
            self.count.setText("No round has chosen patches yet. Round 1 does.")
        else:
            self.background.run(partial(_count, study, number, only), self._on_counted, topic="count")

    def _on_counted(self, counted: tuple[Counter[str], int]) -> None:
        labels, clusters = counted
        self.cluster.offer({"All": None} | {f"#{number}": number for number in range(1, clusters + 1)})
        self.count.setText(f"{labels.total():,} patches")
        self.by_label.setText("\n".join(f"{name}: {count:,}" for name, count in labels.most_common()))
        self.export_button.setEnabled(labels.total() > 0)

    def _export(self) -> None:
        if not (out := self.folder.path):
            self.show_problem("Choose a folder to export into.")
            return
        self._written = out
        self.dismiss_problem()
        self.outcome.clear()
        self._open_button.hide()
        study, pseudonyms = self.study, self.pseudonyms.isChecked()
        if self.format.value == "report":
            self._worker.start(partial(study.report, out / "report.html", pseudonyms=pseudonyms))
        else:
            self._worker.start(
                partial(
                    study.export,
                    out,
                    self.format.value,
                    round=self.round.value,
                    only=self._filter(),
                    pseudonyms=pseudonyms,
                )
            )

    def _on_ended(self, ended: Ended) -> None:
        if ended.error:
            self.show_problem(ended.error)
        elif not ended.cancelled:
            self.outcome.setText(
                f"Exported to {self._written}" if self._written else "The export is finished."
            )
            self._open_button.setVisible(self._written is not None)
            self._on_study_changed()

    def _show_folder(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._written)))


def _count(study: Study, round: int, only: PatchFilter) -> tuple[Counter[str], int]:
    """How many patches of each label would be exported, and how many clusters there are to choose from."""
    review = study.review(round)
    labels: Counter[str] = Counter()
    if only.sets:  # To the filter, no set at all means the usual ones.
        patches = only.apply(review.patches, review.task)
        for (label, member), count in patches.groupby(["label", "set"]).size().items():
            labels[review.task.patch_labels[label] if label >= 0 else member] += count
    return labels, len(review.second.owners)
