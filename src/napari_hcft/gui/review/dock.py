from functools import lru_cache, partial
from typing import Any

import napari
import numpy as np
import pandas as pd
import shapely
from qtpy.QtWidgets import QCheckBox

from napari_hcft import Verdict
from napari_hcft.exchange.patches import patch_shapes
from napari_hcft.gui.canvas import MARKER, PATCHES
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.gallery import Gallery
from napari_hcft.gui.outlines import Outlines, trace
from napari_hcft.gui.parts import (
    Choice,
    button,
    column,
    heading,
    panel,
    row,
    tip,
)
from napari_hcft.gui.review import words
from napari_hcft.gui.review.browser import Browser
from napari_hcft.gui.review.caption import Caption
from napari_hcft.gui.review.judging import Judging
from napari_hcft.gui.review.quick_round import QuickRound
from napari_hcft.gui.review.verdict_bar import VerdictBar, bind
from napari_hcft.workflow.review.review import Review

# A verdict on more patches than fit on a screen cannot have come from looking at each.
_MOST_SEEN_AT_ONCE = 40
_NO_SELECTION = (
    "Nothing to review yet.\n\nStart round 1 in the Rounds dock with “Stop for review” ticked. "
    "The patches that it chooses will appear here."
)


class ReviewDock(Dock):
    """The gallery keeps its patches, in their order, until a filter changes: none jumps away when judged."""

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.review: Review | None = None
        self.patches = pd.DataFrame()
        self.shown = pd.DataFrame()
        self._loaded: object = None
        self._left_at: Any = None
        self._create_controls()
        self._connect()
        self.follow_study(self.bench.study_changed, self._on_study_changed)

    def _create_controls(self) -> None:
        self.round = Choice("The round whose patches to review. Verdicts count in every later round.")
        self.judging = Judging(self)
        self.browser = Browser(self.bench.thumbnails)
        self._search_title = heading()
        self.back_button = button("Back", "Return to the round's patches (Esc)", self._back)
        self._search_bar = panel(row(self._search_title, self.back_button))
        self._search_bar.layout().setStretch(0, 1)
        self.gallery = Gallery(self.bench.thumbnails, 100)
        self.caption = Caption()
        self.verdicts = VerdictBar(self)
        self.similar_button = button(
            "Find similar  [G]", "Search the whole cohort for patches like this one", self._find_similar
        )
        self.follow = QCheckBox(
            "Follow", checked=True, toolTip=tip("Show each patch in its place as you come to it")
        )
        self.quick = QuickRound(self)
        top = row(self.round, self.judging)
        top.setStretch(0, 2)
        top.setStretch(1, 5)
        bottom = row(self.follow, None, self.similar_button, self.quick.button)
        layout = column(
            top,
            self.browser,
            self._search_bar,
            self.gallery,
            self.caption,
            self.verdicts,
            bottom,
            self.quick.meter,
            self.quick.result,
        )
        layout.setStretch(3, 1)
        self._page = self.add_page(layout)

    def _connect(self) -> None:
        self.bench.slide_changed.connect(self._outline)
        self.bench.canvas.clicked.connect(self._on_slide_clicked)
        self.round.chosen.connect(self._load)
        self.browser.changed.connect(self._browse)
        self.gallery.visited.connect(self._follow)
        self.gallery.doubleClicked.connect(self._go_to_current)
        self.gallery.selection_changed.connect(self._describe)
        self.verdicts.judged.connect(self._judge)
        self.judging.changed.connect(self._redraw)
        self.judging.passed.connect(partial(self._move_to, step=1))
        self.judging.returned.connect(self._move_to)
        for keys, action in (
            ("G", self._find_similar),
            ("Esc", self._back),
            ("Return", self._go_to_current),
        ):
            bind(self, keys, action)

    def on_visibility(self) -> None:
        if self.in_front and self.bench.snapshot:
            self._load()
            self.gallery.setFocus()
        self._show_on_slide()

    def _show_on_slide(self) -> None:
        self.bench.canvas.mute_heatmap(self.in_front and self.review is not None)
        self._outline()

    def _on_study_changed(self) -> None:
        selections, known = self.snapshot.selections, self.round.count()
        self.quick.enable_if_idle()
        self.round.offer({f"Round {number}": number for number in reversed(selections)})
        if len(selections) > known and not (self.in_front and self.review):  # Never under a reviewer's hands.
            self.round.select(max(selections))
        if self.in_front:
            self._load()

    def _load(self) -> None:
        snapshot, number = self.snapshot, self.round.value
        subject = (snapshot.path, number, snapshot.selections.get(number), snapshot.slides)
        if subject == self._loaded:
            return
        self._loaded, self.review = subject, None
        self.judging.start(None)
        for topic in ("load", "search", "redraw"):
            self.background.forget(topic)
        self._show_on_slide()
        self.show_hint(_NO_SELECTION if number is None else "Loading the patches…")
        if number is not None:
            self.background.run(partial(self.study.review, number), self._on_loaded, topic="load")

    def _on_loaded(self, review: Review) -> None:
        self.review, self.patches = review, review.patches
        self.judging.start(review)
        self.verdicts.offer(review.task)
        self.browser.start(review)
        self.show_page(self._page)
        self._show_matching()
        self.judging.show_tally(self.patches)
        self.on_visibility()

    def _browse(self) -> None:
        self._show_matching()
        self._follow()

    def _back(self) -> None:
        self.background.forget("search")
        if self._search_bar.isVisible():
            self._show_matching()
            if self._left_at is not None:
                self._move_to(self._left_at)

    def _show_matching(self) -> None:
        if self.review:
            self.background.forget("search")
            self._search_bar.hide()
            self._fill(self.patches.iloc[self.browser.matching()])

    def _fill(self, shown: pd.DataFrame) -> None:
        self._keep(shown)
        self.bench.canvas.clear(MARKER)
        self.gallery.fill(len(shown), lambda position: self._tile(position))
        self.gallery.go_to(0)
        self.gallery.setFocus()
        self._describe()

    def _keep(self, shown: pd.DataFrame) -> None:
        assert self.review
        self.shown, task = shown, self.review.task
        self._tile = lru_cache(512)(lambda position: words.tile_of(shown.iloc[position], task))

    def _current(self) -> Any:
        """The patch that is described and followed. It is always one that a verdict would go to."""
        selected, current = self.gallery.selected(), self.gallery.current
        return self.shown.iloc[current if current in selected else selected[0]] if selected else None

    def _describe(self) -> None:
        patch, count = self._current(), len(self.gallery.selected())
        if self.review and patch is not None:
            self.caption.describe(patch, self.review.task, count)
        else:
            self.caption.say("No patch is selected." if len(self.shown) else "No patch passes these filters.")
        self.browser.map.mark(None if patch is None else self._row_of(patch))

    def _row_of(self, patch: Any, among: pd.DataFrame | None = None) -> int | None:
        table = self.patches if among is None else among
        near = np.flatnonzero((table["x"].to_numpy() == patch.x) & (table["y"].to_numpy() == patch.y))
        return next((int(found) for found in near if table["slide"].iloc[found] == patch.slide), None)

    def _follow(self) -> None:
        if self.follow.isChecked():
            self._go_to_current()

    def _go_to_current(self) -> None:
        if (patch := self._current()) is not None:
            place = words.place_of(patch)
            self.bench.show_slide(place.slide, partial(self.bench.canvas.mark, *place[1:], fly=True))

    def _outline(self) -> None:
        """Draw the sets on the slide, for as long as this dock is in front."""
        canvas, patches, name = self.bench.canvas, self.patches, self.bench.slide_id
        if not (self.review and self.in_front):
            self.background.forget("outline")
            canvas.clear(PATCHES)
            return
        task = self.review.task

        def outlines() -> Outlines | None:
            here = patches[patches["slide"] == name]
            x, y, span = here[["x", "y", "span"]].to_numpy().T
            return trace(
                shapely.box(x, y, x + span, y + span),
                words.colours_of(here, task),
                partial(patch_shapes, here, task),
            )

        self.background.run(outlines, partial(canvas.show_outlines, PATCHES), topic="outline")

    def _on_slide_clicked(self, x: float, y: float) -> None:
        slide, name = self.bench.canvas.slide, self.bench.slide_id
        if (
            self.review
            and self.in_front
            and slide
            and name
            and 0 <= x < slide.width
            and 0 <= y < slide.height
        ):
            self.background.run(partial(self.review.patch_at, name, x, y), self._reveal, topic="search")

    def _reveal(self, found: pd.DataFrame) -> None:
        patch = found.iloc[0]
        if self._row_of(patch, self.shown) is None:
            if self._row_of(patch) is None:
                self._show_found("The patch that you clicked", found)
            else:
                self.browser.show_only(patch.slide)
                self._show_matching()
        self.gallery.go_to(self._row_of(patch, self.shown) or 0)
        self.gallery.setFocus()
        self.bench.canvas.mark(*words.place_of(patch)[1:], fly=False)

    def _find_similar(self) -> None:
        if self.review and (patch := self._current()) is not None:
            search = partial(
                self.review.similar, patch.slide, patch.x + patch.span // 2, patch.y + patch.span // 2
            )
            self.background.run(search, self._show_similar, topic="search")

    def _show_similar(self, found: pd.DataFrame) -> None:
        self._show_found("The first patch, then those most like it", found)
        self._follow()

    def _show_found(self, title: str, found: pd.DataFrame) -> None:
        if self._search_bar.isHidden():
            self._left_at = self._current()
        self._search_title.setText(title)
        self._search_bar.show()
        self._fill(found)

    def _judge(self, verdict: Verdict, label: str | None, for_all: bool) -> None:
        positions = list(range(len(self.shown))) if for_all else self.gallery.selected()
        if not (self.review and positions) or self.background.awaits("search"):
            return
        whole_cluster = self.browser.cards.chosen is not None and 1 < len(positions) == len(self.shown)
        bulk = whole_cluster or len(positions) > _MOST_SEEN_AT_ONCE
        self.judging.judge(self.shown.iloc[positions], verdict, label, bulk=bulk)

    def _move_to(self, patch: Any, step: int = 0) -> None:
        if (position := self._row_of(patch, self.shown)) is not None and position + step < len(self.shown):
            self.gallery.go_to(position + step)
            self._follow()

    def _redraw(self) -> None:
        """Under a topic, so that it cannot fall behind the verdicts."""
        review, shown = self.review, self.shown
        assert review

        def apply(fresh: tuple[pd.DataFrame, pd.DataFrame]) -> None:
            if shown is not self.shown:  # A filter changed meanwhile.
                self._redraw()
                return
            self.patches = fresh[0]
            self._keep(fresh[1])
            self.browser.show_patches(self.patches)
            self.browser.light()
            self.gallery.repaint_tiles()
            self._describe()
            self.judging.show_tally(self.patches)
            self._outline()

        self.background.run(lambda: (review.patches, review.describe(shown)), apply, topic="redraw")
