"""A round's selection with people's verdicts laid over it."""

import getpass
import logging
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely

from napari_hcft.errors import HcftError, did_you_mean
from napari_hcft.mining.clusters import NOBODY
from napari_hcft.mining.outcomes import DROPPED
from napari_hcft.slides.grid import Grid, patch_span
from napari_hcft.store.rounds import RoundFolder
from napari_hcft.store.verdicts import Action, DrawnRegion, Verdict, VerdictLog
from napari_hcft.workflow.review.agreement import DISPUTED, Agreement, pairwise_agreement
from napari_hcft.workflow.review.audit import Audit, read_audit
from napari_hcft.workflow.review.filters import PatchFilter
from napari_hcft.workflow.review.labelling import PLACE, as_hard_negatives, labelled
from napari_hcft.workflow.review.regions import Region, as_drawn, patches_within
from napari_hcft.workflow.review.selection import current_selection
from napari_hcft.workflow.review.similar import similar_places
from napari_hcft.workflow.review.suggesting import suggested
from napari_hcft.workflow.review.verdicts import Verdicts
from napari_hcft.workflow.state import State
from napari_hcft.workflow.teaching import teaching

if TYPE_CHECKING:
    from napari_hcft.training.dataset import PatchDataset

BULK_ABOVE = 40
"""Nobody has looked at each of more patches than this."""

# What a patch that the model did not select has, in place of the selection's columns.
_UNSELECTED = {
    "confident": False,
    "first_cluster": NOBODY,
    "second_cluster": NOBODY,
    "model_label": DROPPED,
    "reason": -1,
    "doubt": 0.0,
}


class Review:
    """Reading and judging the patches of one round. Made by `Study.review`.

    Attributes
    ----------
    round : int
        The round that selected the patches.
    task : Task
        The classes. `task.patch_labels` names the numbers in the `label` column.
    reviewer : str or None
        Whose verdicts these are: by default, the user who is logged in.
    """

    def __init__(self, state: State, folder: RoundFolder, reviewer: str | None = None) -> None:
        plan = folder.find_plan()
        assert plan
        assert plan.parent is not None
        self.round = folder.number
        self.task = plan.settings.task
        self.patch_size = plan.settings.patches.size
        self.reviewer = reviewer
        self._folder, self._plan, self._parent = folder, plan, plan.parent
        self._log = VerdictLog(state.folder.verdicts)
        self._done: list[str] = []
        self._undone: list[str] = []
        self._patches: pd.DataFrame | None = None
        self._use(state)
        self._take_verdicts()
        for problem in self._log.problems:
            logging.getLogger(__name__).warning(problem)

    @property
    def patches(self) -> pd.DataFrame:
        """A row for every selected patch, then one for every other place with a verdict.

        `label` is what a patch would be trained as; `model_label` is what the model alone made of it.
        """
        if self._patches is None:
            verdicts = self._verdicts.table()
            elsewhere = verdicts[[*PLACE, "span"]].assign(**_UNSELECTED)
            parts = [part for part in (self._selected, elsewhere) if len(part)] or [self._selected]
            places = pd.concat(parts).drop_duplicates(PLACE)
            self._patches = labelled(places, verdicts, self._state.entries, self.task)
        return self._patches

    @property
    def set_aside(self) -> int:
        """How many verdicts count for nothing now. They are kept, and may count again.

        Their slide has been replaced or removed, a later correction overrules them, or they cover only a part
        of today's patch.
        """
        return self._verdicts.set_aside

    @property
    def teaching(self) -> list[str]:
        """The ids of the verdicts that a round would learn from."""
        return teaching(self._state, self.actions)

    def refresh(self) -> None:
        """Take in verdicts made since, here or by anyone else, and changes to the slides' labels or masks."""
        if self._state.folder.inputs_stamp() != self._stamp:
            self._use(State.read(self._state.folder.path))
        self._take_verdicts()

    def describe(self, places: pd.DataFrame) -> pd.DataFrame:
        """Rows like those of `patches` for any places, selected or not.

        Parameters
        ----------
        places : pandas.DataFrame
            With the columns `slide`, `x`, `y` and `span`.
        """
        slides = [self._state.entry(slide).id for slide in places["slide"].unique()]
        selected = self._selected[self._selected["slide"].isin(slides)].drop(columns="span")
        known = places[[*PLACE, "span"]].merge(selected, "left", PLACE)
        known = known.fillna(_UNSELECTED).astype({name: type(value) for name, value in _UNSELECTED.items()})
        return labelled(known, self._verdicts.table(slides), self._state.entries, self.task)

    def suggest(self, count: int = 200) -> pd.DataFrame:
        """The training patches whose verdicts would teach the most, in the order in which to judge them.

        They are spread over slides, places and clusters, and none has a verdict yet. Most have no label to
        accept, so "relabel" them. A quick round brings the suggestions up to date with the verdicts.

        Parameters
        ----------
        count : int
            How many rows to return, at most.

        Returns
        -------
        pandas.DataFrame
            Rows of `patches`.

        Examples
        --------
        >>> review.judge(review.suggest(1), "relabel", "tumor")
        1
        """
        return suggested(self.patches, count)

    def similar(self, slide: str, x: int, y: int, count: int = 200) -> pd.DataFrame:
        """The patch at a point, then the cohort's most like it, by the features that selection used.

        Parameters
        ----------
        slide : str
        x, y : int
            In level-0 pixels.
        count : int
            How many rows to return, at most.
        """
        return self.describe(similar_places(self._state, self._parent, slide, x, y, count))

    def patch_at(self, slide: str, x: float, y: float) -> pd.DataFrame:
        """One row, for the patch at a point in level-0 pixels, whether or not it was selected."""
        self._state.entry(slide)
        if self._state.config.features and (grid := self._grid_of(slide)) is not None:
            if (index := grid.patch_at(x, y)) is None:
                raise HcftError(f"{slide} has no imported patch at ({x:.0f}, {y:.0f}).")
            place = (slide, *grid.coords[index], grid.span)
        else:
            span = self._verdicts.span(slide)
            if span is None:
                with self._state.open_slide(slide) as opened:
                    span = patch_span(opened, self._plan.settings.patches)
            place = (slide, int(x // span) * span, int(y // span) * span, span)
        return self.describe(pd.DataFrame([place], columns=[*PLACE, "span"]))

    def judge(
        self, places: pd.DataFrame, verdict: Verdict | str, label: str | None = None, *, bulk: bool = False
    ) -> int:
        """Record one verdict on some places. It is on disk on return.

        It replaces your own earlier verdict. If it differs from someone else's, see `disagreements`.

        Parameters
        ----------
        places : pandas.DataFrame
            Rows of `patches`, or any with the columns `slide`, `x`, `y` and `span`.
        verdict : {"accept", "relabel", "artefact", "unsure"}
        label : str, optional
            For "relabel", one of `task.patch_labels`.
        bulk : bool
            Whether the patches were judged together, as a cluster is. More than 40 always are. A bulk
            verdict leaves alone the patches that someone has judged singly, drawn on or outlined.

        Returns
        -------
        int
            How many patches took the verdict. One without a label has none to accept.

        Examples
        --------
        >>> review.judge(review.patch_at("tumor_3", 5120, 2048), "relabel", "normal")
        1
        """
        return self._judge(places, verdict, label, bulk=bulk, settles=False)

    def disagreements(self) -> pd.DataFrame:
        """The rows of `patches` on which reviewers differ, with a column `opinions` of who says what.

        They count as unsure, and so neither train nor are exported with a label, until they are settled.
        """
        disputed = self.patches[self.patches["source"] == DISPUTED]
        said = {slide: self._verdicts.opinions(slide) for slide in disputed["slide"].unique()}
        opinions = [said[p.slide].get((p.x, p.y, p.span), p.reviewer) for p in disputed.itertuples()]
        return disputed.assign(opinions=opinions)

    def settle(self, places: pd.DataFrame, verdict: Verdict | str, label: str | None = None) -> int:
        """Like `judge`, but the verdict replaces everyone's earlier ones. It can be undone.

        Returns
        -------
        int
            How many disagreements it settled. Other places are left alone.

        Examples
        --------
        >>> review.settle(review.disagreements().head(1), "relabel", "tumor")
        1
        """
        return self._judge(places, verdict, label, bulk=False, settles=True)

    def agreement(self) -> list[Agreement]:
        """For each pair of reviewers with patches in common, how well they agreed before any settling."""
        given = ((slide, mark) for slide, action, mark in self._verdicts.singles() if not action.settles)
        return pairwise_agreement(given, self.task)

    def audit(self) -> Audit | None:
        """The purity of each of this round's labels. None unless `Study.pack` has drawn an audit of it."""
        return read_audit(self._state, self._folder, self._verdicts)

    def draw(
        self, slide: str, area: shapely.Geometry, verdict: Verdict | str, label: str | None = None
    ) -> int:
        """Record one verdict on a region. It is stored as drawn, and so holds for patches of any size.

        Parameters
        ----------
        slide : str
        area : shapely.Geometry
            In level-0 pixels. It decides the patches whose centres it holds.
        verdict : {"relabel", "artefact", "unsure"}
        label : str, optional
            For "relabel", one of `task.patch_labels`.

        Returns
        -------
        int
            How many patches it decides. That is 0 until some round has scored the slide.

        Examples
        --------
        >>> review.draw("tumor_3", shapely.box(0, 0, 4096, 2048), "relabel", "normal")
        128
        """
        self.refresh()
        if (verdict := Verdict(verdict)) == Verdict.ACCEPT:
            raise HcftError("A region has no label to accept. Relabel it.")
        given = self.task.patch_labels[self._number_of(label)] if verdict == Verdict.RELABEL else None
        region = DrawnRegion(slide=self._state.entry(slide).id, outline=as_drawn(area), label=given)
        slides = {slide: self._state.version(slide)}
        self._record(Action(reviewer=self._name(), kind=verdict, region=region, slides=slides))
        grid = self._grid_of(slide)
        return 0 if grid is None else len(patches_within(shapely.from_wkt(region.outline), grid))

    def regions(self, slide: str) -> list[Region]:
        """The regions that are drawn on a slide and not undone, oldest first."""
        return self._verdicts.regions(self._state.entry(slide).id)

    @property
    def can_undo(self) -> bool:
        return bool(self._done)

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    def undo(self) -> None:
        """Withdraw the last verdict made through this object, if there is one."""
        if self._done:
            self._log.append(Action(reviewer=self._name(), kind="undo", target=self._done[-1]))
            self._undone.append(self._done.pop())
            self.refresh()

    def redo(self) -> None:
        """Restore the last verdict withdrawn through this object, if there is one."""
        if self._undone:
            self._log.append(Action(reviewer=self._name(), kind="redo", target=self._undone[-1]))
            self._done.append(self._undone.pop())
            self.refresh()

    def dataset(
        self,
        only: PatchFilter | None = None,
        *,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
    ) -> "PatchDataset":
        """The labelled patches as a torchvision dataset that reads them straight from the slides.

        Parameters
        ----------
        only : PatchFilter, optional
            By default, the training slides' patches. Those without a label are always left out.
        transform, target_transform : callable, optional
            As in torchvision: applied to each PIL image, and to its label's number.

        Returns
        -------
        PatchDataset
            Its items are (image, target), and its `classes` are `task.patch_labels`.

        Examples
        --------
        >>> loader = DataLoader(review.dataset(transform=ToTensor()), batch_size=64, shuffle=True)
        """
        from napari_hcft.training.dataset import PatchDataset  # Loads torch.

        only = only or PatchFilter()
        patches = only.apply(self.patches, self.task, default_splits=["train"])
        patches = patches[patches["label"] != DROPPED]
        paths = {slide: self._state.slide_path(slide) for slide in patches["slide"].unique()}
        squares = patches[[*PLACE, "span"]].itertuples(index=False)
        return PatchDataset(
            [(paths[slide], x, y, span) for slide, x, y, span in squares],
            patches["label"].tolist(),
            self.task.patch_labels,
            self.patch_size,
            transform=transform,
            target_transform=target_transform,
        )

    def _use(self, state: State) -> None:
        stamp = state.folder.inputs_stamp()
        stored = current_selection(state, self._folder, self._plan)
        self._state, self._stamp = state, stamp
        self.first, self.second = stored.first, stored.second
        selected = stored.patches.rename(columns={"label": "model_label"})
        self._selected = selected.drop(columns=["split", "slide_class"])
        rounds = [each.number for each in state.folder.rounds() if self._has_same_patches(each)]
        scores = [
            state.scores(number) for number in sorted(rounds, key=lambda number: number != self._parent)
        ]

        @lru_cache(4)
        def grid_of(slide: str) -> Grid | None:
            """Not every round has scored the test slides."""
            return next((grid for each in scores if (grid := each.read_grid(slide)) is not None), None)

        self._grid_of = grid_of
        self._verdicts = Verdicts(state, grid_of)

    def _has_same_patches(self, round: RoundFolder) -> bool:
        plan = round.find_plan()
        return plan is not None and plan.settings.patches == self._plan.settings.patches

    def _judge(
        self, places: pd.DataFrame, verdict: Verdict | str, label: str | None, *, bulk: bool, settles: bool
    ) -> int:
        self.refresh()
        verdict, names = Verdict(verdict), self.task.patch_labels
        patches = self.describe(places).drop_duplicates(PLACE)
        bulk = bulk or (len(patches) > BULK_ABOVE and not settles)
        labels = self._labels_given(patches, verdict, label)
        takes = np.ones(len(patches), bool)
        if bulk:
            takes &= patches["source"].isin(["model", "bulk"]).to_numpy()
        if settles:
            takes &= (patches["source"] == DISPUTED).to_numpy()
        if verdict == Verdict.ACCEPT:
            takes &= labels != DROPPED
        if not takes.any():
            return 0
        patches = patches[takes]
        columns = [patches[name].tolist() for name in (*PLACE, "span")]
        given = [None if index == DROPPED else names[index] for index in labels[takes]]
        action = Action(
            reviewer=self._name(),
            kind=verdict,
            places=list(zip(*columns, given, strict=True)),
            slides={slide: self._state.version(slide) for slide in patches["slide"].unique()},
            bulk=bulk,
            settles=settles,
        )
        self._record(action)
        return len(patches)

    def _record(self, action: Action) -> None:
        self._log.append(action)
        self._done.append(action.id)
        self._undone.clear()
        self._take_verdicts()

    def _take_verdicts(self) -> None:
        self.actions = self._log.in_force()
        self._verdicts.take(self.actions)
        self._patches = None

    def _labels_given(self, patches: pd.DataFrame, verdict: Verdict, label: str | None) -> np.ndarray:
        if verdict == Verdict.ACCEPT:
            withdrawn = patches["verdict"].isin([Verdict.UNSURE, Verdict.ARTEFACT])
            return np.where(withdrawn, patches["model_label"], patches["label"])
        if verdict != Verdict.RELABEL:
            return np.full(len(patches), DROPPED)
        labels = np.full(len(patches), self._number_of(label))
        return as_hard_negatives(labels, patches["model_label"].to_numpy(), self.task)

    def _number_of(self, label: str | None) -> int:
        number, names = self._verdicts.number_of(label), self.task.patch_labels
        if number is None or number == DROPPED:
            raise HcftError(
                f"'{label}' is none of the labels ({', '.join(names)}).{did_you_mean(str(label), names)}"
            )
        return number

    def _name(self) -> str:
        return self.reviewer or getpass.getuser()
