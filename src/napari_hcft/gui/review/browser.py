"""Narrowing a round's patches by set, class, slide, cluster or lasso."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QStackedWidget, QTabBar, QWidget

from napari_hcft.gui.parts import Choice, column, row
from napari_hcft.gui.review.cards import CARD, CardStrip, cards_of
from napari_hcft.gui.review.feature_map import FeatureMap
from napari_hcft.gui.review.words import colours_of
from napari_hcft.gui.thumbnails import Thumbnails
from napari_hcft.workflow.review.filters import PatchSet, subject_classes
from napari_hcft.workflow.review.review import Review

_SETS = {
    "Clean patches": PatchSet.POSITIVE,
    "Hard negatives": PatchSet.HARD_NEGATIVE,
    "Dropped": PatchSet.DROPPED,
    "Unsure": PatchSet.UNSURE,
    "Junk": PatchSet.ARTEFACT,
}
_REVIEWED, _CONTRADICTIONS = "reviewed", "contradictions"
_TABS = {
    "Clusters": "Groups of similar patches, each named by its commonest label. Click one to see its patches.",
    "First clusters": "The first clustering, of confident patches only, which led to the hard negatives.",
    "Map": "Patches with similar features lie close together. Draw around some to see them.",
}


class Browser(QWidget):
    changed = Signal()

    def __init__(self, thumbnails: Thumbnails) -> None:
        super().__init__()
        self._review: Review | None = None
        self._patches = pd.DataFrame()
        self._lassoed: NDArray[np.bool_] | None = None
        self.tabs = QTabBar(drawBase=False)
        for title, hint in _TABS.items():
            self.tabs.setTabToolTip(self.tabs.addTab(title), hint)
        self.cards, self.map = CardStrip(thumbnails), FeatureMap()
        self._views = QStackedWidget()
        self._views.setFixedHeight(CARD.height() + 18)
        for view in (self.cards, self.map):
            self._views.addWidget(view)
        self.patch_set, self.patch_class = (
            Choice("Which set of patches to show"),
            Choice("Show one class and its look-alikes"),
        )
        self.slide = Choice("Show the patches of one slide, or of one split")
        filters = row(self.patch_set, self.patch_class, self.slide)
        for place, share in enumerate((10, 6, 7)):
            filters.setStretch(place, share)
        self.setLayout(column(self.tabs, self._views, filters))
        self.tabs.currentChanged.connect(self._on_tab)
        self.map.lassoed.connect(self._on_lasso)
        self.cards.toggled.connect(self._on_card)
        self.slide.chosen.connect(self._show_cards)
        for choice in (self.patch_set, self.patch_class, self.slide):
            choice.chosen.connect(self.changed)

    @property
    def _clustering(self) -> str:
        return "first" if self.tabs.currentIndex() == 1 else "second"

    def start(self, review: Review) -> None:
        self._review, self._lassoed, self.cards.chosen = review, None, None
        self.map.forget_lasso()
        self.patch_class.offer(
            {"All classes": None} | {name: i for i, name in enumerate(review.task.classes)}
        )
        slides = {name: ("slide", name) for name in sorted(review.patches["slide"].unique())}
        self.slide.offer(
            {"Training": ("split", "train"), "All slides": None, "Validation": ("split", "val")} | slides
        )
        self.slide.setCurrentIndex(0)
        self.show_patches(review.patches)
        self.light()
        self.patch_set.select(PatchSet.POSITIVE)

    def show_patches(self, patches: pd.DataFrame) -> None:
        """Bring the counts, cards and map up to date with the verdicts."""
        self._patches = patches
        self._show_cards()

    def show_only(self, slide: str) -> None:
        """Drop every filter, and show all of one slide's patches."""
        self._lassoed, self.cards.chosen = None, None
        self.map.forget_lasso()
        for choice in (self.patch_set, self.patch_class, self.slide):
            choice.select(None)
        self.slide.select(("slide", slide))  # It is on offer only if the model selected some of its patches.
        self._show_cards()

    def matching(self) -> NDArray[np.intp]:
        """The rows that pass the filters, most doubtful first."""
        patches = self._patches
        rows = np.flatnonzero(self.light())
        return rows[np.argsort(-patches["doubt"].to_numpy()[rows], kind="stable")]

    def light(self) -> NDArray[np.bool_]:
        """Which patches pass the filters. The counts and the map are made to agree."""
        assert self._review
        patches, task = self._patches, self._review.task
        keep = self._on_chosen_slides()
        if self.patch_class.value is not None:
            keep &= (subject_classes(patches, task) == self.patch_class.value).to_numpy()
        if self.cards.chosen is not None:
            keep &= (patches[f"{self._clustering}_cluster"] == self.cards.chosen).to_numpy()
        if self._lassoed is not None:
            keep &= np.pad(self._lassoed, (0, len(keep)))[: len(keep)]
        sets: dict[str, tuple[object, NDArray[np.bool_]]] = {"All patches": (None, keep)}
        sets |= {
            title: (member, keep & (patches["set"] == member.value).to_numpy())
            for title, member in _SETS.items()
        }
        sets["Reviewed"] = (_REVIEWED, keep & (patches["source"] != "model").to_numpy())
        sets["Contradictions"] = (_CONTRADICTIONS, keep & patches["contradicts"].to_numpy())
        self.patch_set.offer(
            {f"{title} ({members.sum():,})": value for title, (value, members) in sets.items()}
        )
        keep = next(members for value, members in sets.values() if value == self.patch_set.value)
        if self._views.currentWidget() is self.map:
            self.map.show_points(patches[["map_x", "map_y"]].to_numpy(), colours_of(patches, task), keep)
        return keep

    def _on_chosen_slides(self) -> NDArray[np.bool_]:
        if not self.slide.value:
            return np.ones(len(self._patches), bool)
        name, value = self.slide.value
        return (self._patches[name] == value).to_numpy(copy=True)

    def _show_cards(self) -> None:
        if self._review:
            which = self._clustering
            patches = self._patches[self._on_chosen_slides()]
            self.cards.fill(cards_of(patches, getattr(self._review, which), which, self._review.task))

    def _on_tab(self, index: int) -> None:
        self._lassoed, self.cards.chosen = None, None
        self.map.forget_lasso()
        self._views.setCurrentWidget(self.map if index == 2 else self.cards)
        self._show_cards()
        self.changed.emit()

    def _on_card(self) -> None:
        # A card stands for its whole cluster, whichever set was being shown.
        self.patch_set.select(PatchSet.POSITIVE if self.cards.chosen is None else None)
        self.changed.emit()

    def _on_lasso(self, lassoed: NDArray[np.bool_] | None) -> None:
        self._lassoed = lassoed
        self.patch_set.select(PatchSet.POSITIVE if lassoed is None else None)  # As with a card.
        self.changed.emit()
