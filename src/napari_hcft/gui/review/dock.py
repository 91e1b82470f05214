"""The Review dock."""

import time
from functools import partial
from typing import Any

import napari
import pandas as pd

from napari_hcft import Verdict
from napari_hcft.gui.dock import Dock
from napari_hcft.gui.keys import Keys
from napari_hcft.gui.parts import Choice, button, column, confirm, heading, panel, row
from napari_hcft.gui.quick_round import QuickRound
from napari_hcft.gui.review.browser import Browser, Tab
from napari_hcft.gui.review.caption import Caption
from napari_hcft.gui.review.judging import Judging
from napari_hcft.gui.review.on_slide import OnSlide
from napari_hcft.gui.review.queue import Queue, row_of
from napari_hcft.gui.review.sharing import Sharing
from napari_hcft.gui.review.verdict_bar import VerdictBar
from napari_hcft.gui.review.words import place_of
from napari_hcft.gui.reviewer import reviewer_name
from napari_hcft.workflow.review.review import BULK_ABOVE, Review

_SUGGESTED_AT_ONCE = 40
_NEXT_PATCH_FIRST_SECONDS = 0.15  # Recounting a large selection would compete with showing the next patch.
_PICKED = "Patches picked on the slide"
_DISPUTED = "Disagreements: your verdict settles each"
_NO_SELECTION = (
    "Nothing to review yet.\n\nStart round 1 in the Rounds dock with “Stop for review” ticked. "
    "The patches that it chooses will appear here."
)


class ReviewDock(Dock):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.review: Review | None = None
        self.patches = pd.DataFrame()
        self._loaded: object = None
        self._suggested = pd.DataFrame()
        self._search: str | None = None
        """The title of the patches that were found or picked, while they take the place of the round's."""
        self._left_at: Any = None
        self._keys = Keys(self, self.bench.window, enabled=False)
        self._create_controls()
        self._connect()
        self.follow_study(self.bench.study_changed, self._on_study_changed)

    def _create_controls(self) -> None:
        self.round = Choice("The round whose patches to review. Verdicts count in every later round.")
        self.judging, self.on_slide = Judging(self), OnSlide(self)
        self.quick = QuickRound(self, self.background)
        self.result_button = button("", "Open the Heatmaps dock", self._show_heatmaps, primary=True)
        self.result_button.hide()
        self.browser, self.gallery = Browser(self.bench.thumbnails), Queue(self.bench.thumbnails)
        self.caption, self.verdicts = Caption(), VerdictBar(self.bench.window)
        self.sharing = Sharing(self)
        self.share_button = button(
            "Share…",
            "Your name, packs, the audit and disagreements",
            lambda: self.sharing.open_on(self.review),
        )
        self._search_title = heading()
        self.back_button = button("◀ Back", "Return to where you were (Esc)", self._back)
        self._search_bar = panel(row(self.back_button, self._search_title))
        self._search_bar.layout().setStretch(1, 1)
        self.similar_button = button(
            "Find similar  [G]", "Search the whole cohort for patches like this one", self._find_similar
        )
        progress = row(self.gallery.progress, self.gallery.progress_text, self.browser.unreviewed_only)
        self._judging_area = panel(column(self.gallery, progress, self.caption, self.verdicts))
        top = row(self.round, self.judging, self.share_button)
        top.setStretch(0, 2)
        top.setStretch(1, 5)
        bottom = row(
            self.on_slide.follow, self.on_slide.outline_all, None, self.similar_button, self.quick.button
        )
        layout = column(
            top,
            self.browser,
            self._search_bar,
            self._judging_area,
            bottom,
            self.quick.meter,
            self.result_button,
        )
        layout.setStretchFactor(self._judging_area, 1)
        self._page = self.add_page(layout)

    def _connect(self) -> None:
        self.round.chosen.connect(self._load)
        self.browser.changed.connect(self._browse)
        self.gallery.visited.connect(self.on_slide.follow_patch)
        self.gallery.doubleClicked.connect(self.on_slide.go_to_patch)
        self.gallery.selection_changed.connect(self._describe)
        self.on_slide.picked.connect(self._pick)
        self.on_slide.left.connect(self.gallery.clearSelection)
        self.verdicts.judged.connect(self._judge)
        self.judging.changed.connect(self._redraw)
        self.sharing.changed.connect(self.on_visibility)
        self.sharing.settling.connect(lambda disputed: self._show_found(disputed, _DISPUTED))
        self.judging.passed.connect(self._move_on)
        self.judging.returned.connect(self._move_to)
        self.quick.finished.connect(self._offer_heatmaps)
        for signal in (self.quick.started, self.bench.study_opened):
            signal.connect(self.result_button.hide)
        self._keys.bind("G", self._find_similar)
        self._keys.bind("Esc", self._back)
        self._keys.bind("Return", self.on_slide.go_to_patch)
        self._keys.bind("Ctrl+Z", self.judging.undo)
        self._keys.bind("Ctrl+Shift+Z", self.judging.redo)
        self._keys.bind("Right", partial(self.gallery.step, 1), repeats=True)
        self._keys.bind("Left", partial(self.gallery.step, -1), repeats=True)

    def on_visibility(self) -> None:
        if self.in_front and self.bench.snapshot:
            self._load()
            self.gallery.setFocus()
            if self.review:  # Regions may have been drawn meanwhile.
                self.background.run(self.review.refresh)
                self._redraw()
        self._activate()

    def _offer_heatmaps(self, number: int) -> None:
        self.result_button.setText(f"Round {number} is ready: see what changed")
        self.result_button.show()

    def _show_heatmaps(self) -> None:
        self.result_button.hide()
        self.bring_forward("Heatmaps")
        self.bench.round_wanted.emit(len(self.snapshot.status.rounds) - 1)

    def on_close(self) -> None:
        self.on_slide.activate(False)
        self.bench.set_reviewing(False)

    def _activate(self) -> None:
        active = self.in_front and self.review is not None
        self.bench.set_reviewing(active)
        self._keys.enable(active)
        self.verdicts.keys.enable(active)
        self.on_slide.activate(active)

    def _on_study_changed(self) -> None:
        selections, known = self.snapshot.selections, self.round.count()
        self.quick.enable_if_idle()
        self.round.offer({f"Round {number}": number for number in reversed(selections)})
        if len(selections) > known and not (self.in_front and self.review):  # Never under a reviewer's hands.
            self.round.select(max(selections))
        if self.in_front:
            self._load()

    def _load(self) -> None:
        snapshot, study, number = self.snapshot, self.study, self.round.value
        subject = (snapshot.path, number, snapshot.selections.get(number), snapshot.slides)
        if subject == self._loaded:
            return
        self._loaded, self.review = subject, None
        self.judging.start(None)
        for topic in ("load", "search", "suggest", "redraw"):
            self.background.forget(topic)
        self.on_slide.show_patch(None)
        self._activate()
        self.show_hint(_NO_SELECTION if number is None else "Loading the patches…")

        def read() -> tuple[Review, pd.DataFrame]:
            review = study.review(number, reviewer=reviewer_name())
            return review, review.suggest(_SUGGESTED_AT_ONCE)

        if number is not None:
            self.background.run(read, self._on_loaded, topic="load")

    def _on_loaded(self, loaded: tuple[Review, pd.DataFrame]) -> None:
        review, self._suggested = loaded
        self.review, self.patches = review, review.patches
        self.judging.start(review)
        self.judging.show_tally(self.patches)
        self.verdicts.offer(review.task)
        self.browser.start(review)
        self.on_slide.show_patches(self.patches, review.task)
        self.show_page(self._page)
        self._show_matching()
        self._activate()

    def _browse(self) -> None:
        self._show_matching()
        self.on_slide.follow_patch()

    def _back(self) -> None:
        self.background.forget("search")
        if not self._search:
            self.browser.leave_cluster()
            return
        self._show_matching()
        if self._left_at is not None and (position := row_of(self._left_at, self.gallery.patches)):
            self.gallery.go_to(position)
        self.on_slide.follow_patch()

    def _show_matching(self) -> None:
        self.background.forget("search")
        if self.browser.tab == Tab.SUGGESTED:
            self._fill(self._suggested)
            if len(unreviewed := self.gallery.unreviewed):
                self.gallery.go_to(unreviewed[0])
        else:
            self._fill(self.patches.iloc[self.browser.matching()])

    def _fill(self, shown: pd.DataFrame, search: str | None = None, position: int = 0) -> None:
        assert self.review
        if search and not self._search:
            self._left_at = self.gallery.current_patch
        self._search = search
        self._search_title.setText(search or "")
        self._search_bar.setVisible(bool(search))
        self.browser.setVisible(not search)
        self._judging_area.setVisible(bool(search) or not self.browser.shows_cards)
        self.gallery.load(shown, self.review.task, position)
        self.gallery.setFocus()

    def _describe(self) -> None:
        patch = self.gallery.current_patch
        self.similar_button.setEnabled(patch is not None)
        self.on_slide.show_patch(None if patch is None else place_of(patch), self.gallery.next_slide)
        if self.review and patch is not None:
            self.caption.describe(patch, self.review.task, len(self.gallery.selected()))
        elif self.gallery.length:
            self.caption.say("No patch is selected.", "Click one here, or any place on the slide.")
        else:
            self.caption.say("No patch passes these filters.", "You can click any place on the slide.")
        if self.browser.tab == Tab.MAP:
            self.browser.map.mark(None if patch is None else row_of(patch, self.patches))

    def _pick(self, slide: str, x: float, y: float) -> None:
        assert self.review
        self.background.run(partial(self.review.patch_at, slide, x, y), self._on_picked, topic="search")

    def _on_picked(self, found: pd.DataFrame) -> None:
        picked = self.gallery.patches if self._search == _PICKED else found
        if row_of(found.iloc[0], picked) is None:
            picked = pd.concat([picked, found], ignore_index=True)
        self._fill(picked, _PICKED, row_of(found.iloc[0], picked) or 0)

    def _find_similar(self) -> None:
        if self.review and (patch := self.gallery.current_patch) is not None:
            x, y = patch.x + patch.span // 2, patch.y + patch.span // 2
            self.background.run(
                partial(self.review.similar, patch.slide, x, y), self._on_similar, topic="search"
            )

    def _on_similar(self, found: pd.DataFrame) -> None:
        self._show_found(found, "The first patch, then those most like it")

    def _show_found(self, found: pd.DataFrame, title: str) -> None:
        self._fill(found, title)
        self.on_slide.follow_patch()

    def _judge(self, verdict: Verdict, label: str | None, for_all: bool) -> None:
        shown = self.gallery.patches
        positions = list(range(len(shown))) if for_all else self.gallery.selected()
        if not (self.review and positions):
            return
        if objection := self._objection(shown.iloc[positions[:BULK_ABOVE]]):
            self.show_problem(f"No verdict was given. {objection}")
            return
        first = shown.iloc[positions[0]]
        if verdict == Verdict.ACCEPT and len(positions) == 1 and max(first.label, first.model_label) < 0:
            self.show_problem("This patch has no label to accept. Give it one.")
            return
        whole_cluster = self.browser.cluster is not None and not self._search and len(positions) == len(shown)
        unseen = len(positions) > BULK_ABOVE or (for_all and len(positions) > 1)
        question = f"Give the verdict “{label or verdict}” to all {len(positions):,} patches?"
        if unseen and not whole_cluster and not confirm(self, "Many patches", question):
            return
        bulk = whole_cluster and len(positions) > 1
        self.judging.judge(shown.iloc[positions], verdict, label, bulk=bulk, settle=self._search == _DISPUTED)

    def _objection(self, patches: pd.DataFrame) -> str:
        """Why these cannot be judged now. A verdict is only for what the reviewer can see."""
        if self.background.awaits("search"):
            return "The patch was still being found."
        pictures = [self.bench.thumbnails.get(place_of(patch)) for patch in patches.itertuples()]
        for slide, picture in zip(patches["slide"], pictures, strict=True):
            if picture is not None and picture.isNull():
                return f"The slide {slide} cannot be read. If it has moved, say where with Update, in Study."
        if len(patches) > 1 or self.on_slide.patch_is_in_view:
            return ""
        if pictures[0] is None or not self.gallery.is_in_view(self.gallery.selected()[0]):
            self.gallery.scrollTo(self.gallery.currentIndex())
            self.on_slide.follow_patch()
            return "The patch was not on the screen. Now it is."
        return ""

    def _move_on(self, patch: Any) -> None:
        """Whoever picks patches on the slide stays there, to pick the next."""
        if self._search != _PICKED:
            self._move_to(patch, step=1)

    def _move_to(self, patch: Any, step: int = 0) -> None:
        position = row_of(patch, self.gallery.patches)
        if position is not None and position + step < self.gallery.length:
            self.gallery.go_to(position + step)
            self.on_slide.follow_patch()

    def _redraw(self) -> None:
        """Under a topic, so that it cannot fall behind the verdicts."""
        review, shown, suggested = self.review, self.gallery.patches, self._suggested
        assert review

        def read() -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
            time.sleep(_NEXT_PATCH_FIRST_SECONDS)
            described = review.describe(suggested)
            return review.patches, described if shown is suggested else review.describe(shown), described

        def apply(fresh: tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]) -> None:
            if shown is not self.gallery.patches or suggested is not self._suggested:  # Changed meanwhile.
                self._redraw()
                return
            self.patches, relabelled, self._suggested = fresh
            if self._search == _DISPUTED:
                relabelled = relabelled.assign(opinions=shown["opinions"].to_numpy())
            self.gallery.relabel(relabelled, review.task)
            self.browser.show_patches(self.patches)
            self.on_slide.show_patches(self.patches, review.task)
            self.judging.show_tally(self.patches)
            self._describe()
            self.bench.verdicts_changed.emit()
            if relabelled is self._suggested and not len(self.gallery.unreviewed):
                self.background.run(
                    partial(review.suggest, _SUGGESTED_AT_ONCE), self._extend, topic="suggest"
                )

        self.background.run(read, apply, topic="redraw")

    def _extend(self, more: pd.DataFrame) -> None:
        """The next suggestions, which take in the verdicts on the last."""
        on_show = self.gallery.patches is self._suggested
        self._suggested = pd.concat([self._suggested, more], ignore_index=True).drop_duplicates(
            ["slide", "x", "y"]
        )
        if on_show and len(more):
            self._browse()
