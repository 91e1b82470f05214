"""A round's selection with people's verdicts laid over it."""

import getpass
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from napari_hcft.errors import HcftError, did_you_mean
from napari_hcft.mining.clusters import NOBODY, Indices
from napari_hcft.mining.outcomes import DROPPED
from napari_hcft.settings import BACKGROUND, LOOKALIKE, Task
from napari_hcft.slides.grid import patch_span
from napari_hcft.store.bags import read_scores
from napari_hcft.store.rounds import Plan, RoundFolder
from napari_hcft.store.selection import read_selection
from napari_hcft.store.verdicts import Action, Verdict, VerdictLog
from napari_hcft.workflow.review.filters import PatchSet
from napari_hcft.workflow.review.similar import similar_places
from napari_hcft.workflow.state import State

PLACE = ["slide", "x", "y"]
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
    """Reading and judging the patches of one round.

    `patches` has a row for every selected patch, then one for every other place with a verdict.
    `label` is what a patch would be trained as; `model_label` is what the model alone made of it.
    """

    def __init__(self, state: State, folder: RoundFolder, reviewer: str | None = None) -> None:
        plan = folder.read_plan()
        if plan.settings.task != state.settings.task:
            raise HcftError(f"{folder.path}: was made for other classes. Redo it with `--redo-from 0`.")
        self.round = folder.number
        self.task = plan.settings.task
        self.patch_size = plan.settings.patches.size
        self.reviewer = reviewer
        self._state = state
        self._parent = state.folder.round(folder.number - 1)
        self._patch_settings = plan.settings.patches
        self._log = VerdictLog(state.folder.verdicts)
        stored = read_selection(folder.selection)
        self.first, self.second = stored.first, stored.second
        selected = _still_founded(stored.patches, state, plan)
        self._selected = selected.rename(columns={"label": "model_label"}).drop(
            columns=["split", "slide_class"]
        )
        self._spans = selected.groupby("slide")["span"].first().to_dict()
        self._numbers = _label_numbers(self.task, state.config.groups)
        self._tables: dict[str, pd.DataFrame] = {}
        self._done: list[str] = []
        self._undone: list[str] = []
        self.refresh()

    def refresh(self) -> None:
        """Take in verdicts made since, here or by anyone else."""
        self.actions = self._log.in_force()
        # A look at one patch outranks a verdict on its whole cluster, whichever came first.
        ranked = sorted(self.actions, key=lambda action: not action.bulk)
        self._tables = {a.id: self._tables[a.id] if a.id in self._tables else self._table(a) for a in ranked}
        nothing = self._table(Action(reviewer="", kind=Verdict.ACCEPT))
        self._verdicts = pd.concat([nothing, *self._tables.values()]).drop_duplicates(PLACE, keep="last")
        elsewhere = self._verdicts[[*PLACE, "span"]].assign(**_UNSELECTED)
        self.patches = self._judged(pd.concat([self._selected, elsewhere]).drop_duplicates(PLACE))

    def describe(self, places: pd.DataFrame) -> pd.DataFrame:
        """Rows like those of `patches` for any places (slide, x, y, span), selected or not."""
        known = places[[*PLACE, "span"]].merge(self._selected.drop(columns="span"), "left", PLACE)
        return self._judged(known.fillna(_UNSELECTED).astype({k: type(v) for k, v in _UNSELECTED.items()}))

    def similar(self, slide: str, x: int, y: int, count: int = 200) -> pd.DataFrame:
        """The patch at a point, then the cohort's most like it, by the features that selection used."""
        return self.describe(similar_places(self._state, self._parent, slide, x, y, count))

    def patch_at(self, slide: str, x: float, y: float) -> pd.DataFrame:
        """One row, for the patch at a point, whether or not it was selected."""
        if self._state.config.features and self._parent.scores(slide).exists():
            grid = read_scores(self._parent.scores(slide)).grid
            if (index := grid.patch_at(x, y)) is None:
                raise HcftError(f"{slide} has no imported patch at ({x:.0f}, {y:.0f}).")
            return self.describe(
                pd.DataFrame([(slide, *grid.coords[index], grid.span)], columns=[*PLACE, "span"])
            )
        if slide not in self._spans:
            with self._state.open_slide(slide) as opened:
                self._spans[slide] = patch_span(opened, self._patch_settings)
        span = self._spans[slide]
        return self.describe(
            pd.DataFrame(
                [(slide, int(x // span) * span, int(y // span) * span, span)], columns=[*PLACE, "span"]
            )
        )

    def judge(
        self, places: pd.DataFrame, verdict: Verdict | str, label: str | None = None, *, bulk: bool = False
    ) -> int:
        """Record one verdict on some places. `label` goes with "relabel". It is on disk on return.

        Returns how many took it. A patch without a label has none to accept, and a bulk verdict
        leaves alone the patches that someone has judged singly.
        """
        verdict, names, patches = Verdict(verdict), self.task.patch_labels, self.describe(places)
        if verdict == Verdict.RELABEL:
            if label not in names:
                raise HcftError(
                    f"'{label}' is none of the labels ({', '.join(names)}).{did_you_mean(str(label), names)}"
                )
            labels = self._hardened(
                np.full(len(patches), names.index(label)), patches["model_label"].to_numpy()
            )
        elif verdict == Verdict.ACCEPT:
            withdrawn = patches["verdict"].isin([Verdict.UNSURE, Verdict.ARTEFACT])
            labels = np.where(withdrawn, patches["model_label"], patches["label"])
        else:
            labels = np.full(len(patches), DROPPED)
        takes = ~((patches["source"] == "person") & bulk) & (
            (labels != DROPPED) | (verdict != Verdict.ACCEPT)
        )
        if not takes.any():
            return 0
        patches, labels = patches[takes], labels[takes]
        columns = [patches[name].tolist() for name in (*PLACE, "span")]
        given = [None if index == DROPPED else names[index] for index in labels]
        action = Action(
            reviewer=self._name(), kind=verdict, places=list(zip(*columns, given, strict=True)), bulk=bulk
        )
        self._log.append(action)
        self._done.append(action.id)
        self._undone.clear()
        self.refresh()
        return len(patches)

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
        if self._undone:
            self._log.append(Action(reviewer=self._name(), kind="redo", target=self._undone[-1]))
            self._done.append(self._undone.pop())
            self.refresh()

    def _name(self) -> str:
        return self.reviewer or getpass.getuser()

    def _number(self, label: str | None) -> int:
        if label and label.casefold().removesuffix(LOOKALIKE) not in (*self._numbers, BACKGROUND):
            raise HcftError(
                f"{self._state.folder.verdicts}: a verdict says '{label}', which is no longer a class. "
                "List that name for today's class under [groups] in study.toml."
            )
        return self._numbers.get((label or "").casefold(), DROPPED)

    def _table(self, action: Action) -> pd.DataFrame:
        rows = []
        for slide, x, y, span, label in action.places:
            if slide in self._state.entries:
                now, number = self._spans.get(slide, span), self._number(label)
                rows += [(slide, *corner, now, number) for corner in _cells(x, y, span, now)]
        table = pd.DataFrame(rows, columns=[*PLACE, "span", "given"])
        table = table.astype(
            {"slide": self._selected["slide"].dtype, "x": int, "y": int, "span": int, "given": int}
        )
        return table.assign(
            verdict=str(action.kind), source="bulk" if action.bulk else "person", reviewer=action.reviewer
        )

    def _judged(self, patches: pd.DataFrame) -> pd.DataFrame:
        table = patches.merge(self._verdicts.drop(columns="span"), "left", PLACE)
        table = table.fillna({"verdict": "", "source": "model", "reviewer": ""})
        model = table["model_label"].to_numpy()
        label = self._hardened(table.pop("given").fillna(table["model_label"]).to_numpy(int), model)
        codes, slides = pd.factorize(table["slide"])
        entries = [self._state.entries[slide] for slide in slides]
        slide_class = np.array([entry.label for entry in entries], int)[codes]
        impossible = np.array(self.task.impossibilities)
        positive = (label != DROPPED) & (label < len(impossible))
        members = {
            PatchSet.ARTEFACT.value: table["verdict"] == Verdict.ARTEFACT,
            PatchSet.UNSURE.value: table["verdict"] == Verdict.UNSURE,
            PatchSet.DROPPED.value: label == DROPPED,
            PatchSet.HARD_NEGATIVE.value: ~positive,
            PatchSet.POSITIVE.value: positive,
        }
        return table.assign(
            label=label,
            set=np.array(list(members), object)[np.argmax(list(members.values()), axis=0)],
            split=np.array([str(entry.split) for entry in entries], object)[codes],
            patient=np.array([entry.patient for entry in entries], object)[codes],
            slide_class=slide_class,
            contradicts=positive
            & (table["source"] != "model")
            & impossible[slide_class, np.where(positive, label, 0)],
        )

    def _hardened(self, labels: Indices, model_labels: Indices) -> Indices:
        """A normal patch that the model took for a lesion, or for its look-alike, is a hard negative."""
        task = self.task
        if not task.has_normal:
            return labels
        lookalikes = [task.hard_negative(task.class_of(label)) for label in range(1, len(task.patch_labels))]
        return np.where(labels == 0, np.array([0, *lookalikes])[np.maximum(model_labels, 0)], labels)


def _still_founded(patches: pd.DataFrame, state: State, plan: Plan) -> pd.DataFrame:
    """The model's label is void once the slide has left or been relabelled, or the tissue has been erased."""
    classes = {entry.id: entry.label for entry in state.entries.values()}
    founded = (patches["slide"].map(classes) == patches["slide_class"]).to_numpy(copy=True)
    squares, rows_of = patches[["x", "y", "span"]].to_numpy(), patches.groupby("slide").indices
    for slide in state.painted.keys() & rows_of.keys() & classes.keys():
        repainted = plan.slides[slide].pixels != state.pixels(slide)
        if repainted and (tissue := state.folder.tissue.read_painted(slide)):
            rows = rows_of[slide]
            founded[rows] &= [tissue.touches(*square) for square in squares[rows].tolist()]
    return patches[founded]


def _label_numbers(task: Task, groups: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """`groups` gives a renamed class's old names."""
    numbers: dict[str, int] = {}
    for number, label in enumerate(task.patch_labels):
        name = task.classes[task.class_of(number)]
        numbers |= {
            label.replace(name, alias, 1).casefold(): number for alias in (name, *groups.get(name, ()))
        }
    return numbers


def _cells(x: int, y: int, span: int, now: int) -> Iterable[tuple[int, int]]:
    """The corners of today's patches, of side `now`, that a verdict's square stands for."""
    if span == now:  # Imported patches need not lie on our grid.
        return [(x, y)]

    def along(start: int) -> Iterable[int]:
        centred_inside = range(-(-(start - now // 2) // now) * now, start + span - now // 2, now)
        return centred_inside or [(start + span // 2) // now * now]

    return ((left, top) for top in along(y) for left in along(x))
