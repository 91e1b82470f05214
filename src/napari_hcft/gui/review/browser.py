"""Choosing which patches the gallery holds: the suggested ones, or a round's by set, cluster or lasso."""

from enum import IntEnum

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QTabBar, QWidget

from napari_hcft.gui.parts import Choice, button, column, heading, panel, row
from napari_hcft.gui.review.cards import CardGrid, cards_of
from napari_hcft.gui.review.feature_map import FeatureMap
from napari_hcft.gui.review.words import colours_of
from napari_hcft.gui.thumbnails import Thumbnails
from napari_hcft.workflow.review.filters import PatchSet, subject_classes
from napari_hcft.workflow.review.review import Review


class Tab(IntEnum):
    SUGGESTED = 0
    PATCHES = 1
    CLUSTERS = 2
    MAP = 3


_HINTS = {
    Tab.SUGGESTED: "The patches whose verdicts would teach the most",
    Tab.PATCHES: "The patches that the round chose, the most doubtful first",
    Tab.CLUSTERS: "Groups of similar patches, each named by its commonest label. Click one to open it.",
    Tab.MAP: "Patches with similar features lie close together. Draw around some to see them.",
}
_SETS = {
    "Positives": PatchSet.POSITIVE,
    "Normal": PatchSet.NORMAL,
    "Hard negatives": PatchSet.HARD_NEGATIVE,
    "Dropped": PatchSet.DROPPED,
    "Unsure": PatchSet.UNSURE,
    "Artefacts": PatchSet.ARTEFACT,
}
_REVIEWED, _CONTRADICTIONS = "reviewed", "contradictions"
_MAP_HEIGHT = 190


class Browser(QWidget):
    changed = Signal()

    def __init__(self, thumbnails: Thumbnails) -> None:
        super().__init__()
        self.cluster: int | None = None
        """The cluster whose patches are shown, if one was chosen."""
        self._review: Review | None = None
        self._patches = pd.DataFrame()
        self._lassoed: NDArray[np.bool_] | None = None
        self._create_controls(thumbnails)
        self.tabs.currentChanged.connect(self._start_afresh)
        self.map.lassoed.connect(self._on_lasso)
        self.cards.chosen.connect(self._on_card)
        for choice in (self.clustering, self.patch_set, self.patch_class, self.slide):
            choice.chosen.connect(self._announce)
        self.unreviewed_only.toggled.connect(self._announce)

    def _create_controls(self, thumbnails: Thumbnails) -> None:
        self.tabs = QTabBar(drawBase=False)
        for tab, hint in _HINTS.items():
            self.tabs.setTabToolTip(self.tabs.addTab(tab.name.capitalize()), hint)
        self.cards, self.map = CardGrid(thumbnails), FeatureMap()
        self.map.setFixedHeight(_MAP_HEIGHT)
        self.clustering = Choice(
            "The first clustering, of confident patches only, led to the hard negatives",
            {"Final clusters": "second", "First clusters": "first"},
        )
        self.patch_set = Choice("Which set of patches to show")
        self.patch_class = Choice("Show one class and its hard negatives")
        self.slide = Choice("Show the patches of one slide, or of one split")
        self.unreviewed_only = QCheckBox("Unreviewed only")
        """The dock lays this out, beside the count of what has been reviewed."""
        self.all_clusters_button = button("◀ All clusters", "Back to the clusters (Esc)", self.leave_cluster)
        self._cluster_title = heading()
        self._cluster_bar = panel(row(self.all_clusters_button, self._cluster_title))
        self._cluster_bar.layout().setStretch(1, 1)
        filters = row(self.clustering, self.patch_set, self.patch_class, self.slide)
        for place, share in enumerate((7, 10, 7, 7)):
            filters.setStretch(place, share)
        self._filters = panel(filters)
        self.setLayout(column(self.tabs, self._cluster_bar, self.map, self._filters, self.cards))

    @property
    def tab(self) -> Tab:
        return Tab(self.tabs.currentIndex())

    @property
    def shows_cards(self) -> bool:
        """Whether the clusters take the gallery's place."""
        return self.tab == Tab.CLUSTERS and self.cluster is None

    def start(self, review: Review) -> None:
        self._review, self._patches = review, review.patches
        classes = {name: number for number, name in enumerate(review.task.classes)}
        self.patch_class.offer({"All classes": None} | classes)
        splits = {"Training": ("split", "train"), "All slides": None, "Validation": ("split", "val")}
        slides = {name: ("slide", name) for name in sorted(review.patches["slide"].unique())}
        self.slide.offer(splits | slides)
        self.slide.setCurrentIndex(0)
        self._forget_choices()
        self._show()

    def show_patches(self, patches: pd.DataFrame) -> None:
        """Bring the counts, cards and map up to date with the verdicts."""
        self._patches = patches
        self._show()

    def leave_cluster(self) -> None:
        if self.cluster is not None:
            self._start_afresh()

    def matching(self) -> NDArray[np.intp]:
        """The rows that pass the filters, most doubtful first."""
        if self.shows_cards:
            return np.empty(0, np.intp)
        rows = np.flatnonzero(self._in_chosen_set(self._sets()))
        return rows[np.argsort(-self._patches["doubt"].to_numpy()[rows], kind="stable")]

    def _sets(self) -> dict[str, tuple[object, NDArray[np.bool_]]]:
        """By title, each set that can be chosen, and those of its patches that pass the other filters."""
        assert self._review
        patches, passes = self._patches, self._on_chosen_slides()
        reviewed = (patches["source"] != "model").to_numpy()
        if self.patch_class.value is not None:
            passes &= (subject_classes(patches, self._review.task) == self.patch_class.value).to_numpy()
        if self.cluster is not None:
            passes &= (patches[f"{self.clustering.value}_cluster"] == self.cluster).to_numpy()
        if self._lassoed is not None:  # Verdicts may have added rows since.
            passes &= np.pad(self._lassoed, (0, len(passes)))[: len(passes)]
        if self.unreviewed_only.isChecked():
            passes &= ~reviewed
        sets: dict[str, tuple[object, NDArray[np.bool_]]] = {"All patches": (None, passes)}
        for title, member in _SETS.items():
            sets[title] = (member, passes & (patches["set"] == member.value).to_numpy())
        sets["Reviewed"] = (_REVIEWED, passes & reviewed)
        sets["Contradictions"] = (_CONTRADICTIONS, passes & patches["contradicts"].to_numpy())
        return sets

    def _in_chosen_set(self, sets: dict[str, tuple[object, NDArray[np.bool_]]]) -> NDArray[np.bool_]:
        return next(members for value, members in sets.values() if value == self.patch_set.value)

    def _on_chosen_slides(self) -> NDArray[np.bool_]:
        if not self.slide.value:
            return np.ones(len(self._patches), bool)
        name, value = self.slide.value
        return (self._patches[name] == value).to_numpy(copy=True)

    def _show(self) -> None:
        """Only what this tab shows is worked out, since this follows every verdict."""
        if not self._review:
            return
        filtered = self.tab != Tab.SUGGESTED and not self.shows_cards
        clustered_twice = not np.array_equal(self._review.first.votes, self._review.second.votes)
        for widget, shown in (
            (self._cluster_bar, self.cluster is not None),
            (self.map, self.tab == Tab.MAP),
            (self._filters, self.tab != Tab.SUGGESTED),
            (self.clustering, self.shows_cards and clustered_twice),
            (self.cards, self.shows_cards),
            (self.patch_set, filtered),
            (self.patch_class, filtered),
            (self.unreviewed_only, filtered),
        ):
            widget.setVisible(shown)
        patches, task = self._patches, self._review.task
        if self.shows_cards:
            which = self.clustering.value
            on_slides = patches[self._on_chosen_slides()]
            self.cards.fill(cards_of(on_slides, getattr(self._review, which), which, task))
        if filtered:
            sets = self._sets()
            counted = {f"{title} ({members.sum():,})": value for title, (value, members) in sets.items()}
            self.patch_set.offer(counted)
            if self.tab == Tab.MAP:
                points = patches[["map_x", "map_y"]].to_numpy()
                self.map.show_points(points, colours_of(patches, task), self._in_chosen_set(sets))

    def _announce(self) -> None:
        self._show()
        self.changed.emit()

    def _forget_choices(self) -> None:
        """A card or a lasso stands for all of its patches, whichever set was being shown before."""
        self._lassoed = self.cluster = None
        self.map.forget_lasso()
        self.patch_class.select(None)
        self.patch_set.offer({"All patches": None} | _SETS)
        self.patch_set.select(PatchSet.POSITIVE if self.tab == Tab.PATCHES else None)

    def _start_afresh(self) -> None:
        self._forget_choices()
        self._announce()

    def _on_card(self, cluster: int) -> None:
        self.cluster = cluster
        self._cluster_title.setText(f"Cluster {cluster + 1}")
        self._announce()

    def _on_lasso(self, lassoed: NDArray[np.bool_] | None) -> None:
        self._lassoed = lassoed
        self._announce()
