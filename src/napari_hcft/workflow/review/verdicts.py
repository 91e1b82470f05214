"""The verdicts in force, slide by slide, on the slides as they are today."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import shapely

from napari_hcft.errors import HcftError
from napari_hcft.mining.outcomes import DROPPED
from napari_hcft.settings import BACKGROUND, HARD_NEGATIVE_SUFFIX, Task
from napari_hcft.slides.grid import Grid
from napari_hcft.store import format_1
from napari_hcft.store.fingerprints import Revision, SlideVersion
from napari_hcft.store.verdicts import Action, Place
from napari_hcft.workflow.review.agreement import Square, opinions, reconciled
from napari_hcft.workflow.review.erasing import erased
from napari_hcft.workflow.review.marks import Mark, on_patches
from napari_hcft.workflow.review.outlines import outlined_patches
from napari_hcft.workflow.review.regions import Region, patches_within
from napari_hcft.workflow.state import State

_COLUMNS = {"slide": str, "x": int, "y": int, "span": int, "given": int}
_COLUMNS |= dict.fromkeys(("verdict", "source", "reviewer"), str)
_COLUMNS |= {"weight": float}

# A look at one patch or region outranks an outline, and that a verdict on a cluster, whichever came first.
_RANKS = {"bulk": 0, "outline": 1, "region": 2, "person": 2}
# However many patches one action covers, it is worth no more verdicts on single patches than this.
_MOST_WEIGHT = 20


class Verdicts:
    """A slide's verdicts are worked out again only when they change, so a key press stays quick."""

    def __init__(
        self, state: State, grid_of: Callable[[str], Grid | None], *, with_outlines: bool = True
    ) -> None:
        """`grid_of` gives each slide's patches, where they are known."""
        self._state = state
        self._grid_of = grid_of
        self._spans: dict[str, int | None] = {}
        self._outlined = outlined_patches(state, grid_of) if with_outlines else {}
        self._numbers = _label_numbers(state.settings.task, state.config.groups)
        self._marks: dict[str, dict[str, list[Mark]]] = {}
        """By action, then by slide."""
        self._void: dict[str, int] = {}
        self._taken: list[Action] = []
        self._actions_of: dict[str, dict[str, Action]] = defaultdict(dict)
        self._placed: dict[str, tuple[list[Mark], int]] = {}

    def take(self, actions: Sequence[Action]) -> None:
        """From now on these are in force, and no others."""
        before, now = self._taken, list(actions)
        shared = min(len(before), len(now))
        if before[:shared] != now[:shared]:  # After a key press, only the ends differ.
            shared = 0
        earlier = {action.id for action in before[shared:]}
        in_force = {action.id: action for action in now[shared:]}
        arrived = {new: self._marks_of(in_force[new]) for new in in_force.keys() - earlier}
        self._taken = now
        for undone in earlier - in_force.keys():
            del self._void[undone]
            for slide in self._marks.pop(undone):
                del self._actions_of[slide][undone]
                self._placed.pop(slide, None)
        for new in arrived:
            self._marks[new], self._void[new] = arrived[new]
            for slide in self._marks[new]:
                self._actions_of[slide][new] = in_force[new]
                self._placed.pop(slide, None)

    def on(self, slide: str) -> list[Mark]:
        """One for each patch with a verdict. It is the same list for as long as they stay the same."""
        return self._on(slide)[0]

    def regions(self, slide: str) -> list[Region]:
        """Those drawn on a slide, oldest first."""
        return [
            Region(shapely.from_wkt(action.region.outline), action.kind, self._number(action.region.label))
            for action in self._in_order(slide)
            if action.region
        ]

    def singles(self) -> Iterator[tuple[str, Action, Mark]]:
        """Everyone's verdicts on single patches, oldest first on each slide, even those since replaced."""
        for slide in sorted(self._actions_of):
            for action in self._in_order(slide):
                if not (action.bulk or action.region):
                    yield from ((slide, action, mark) for mark in self._marks[action.id][slide])

    def opinions(self, slide: str) -> dict[Square, str]:
        """For each square with a verdict, who says what."""
        return opinions(self._ranked(slide), self._state.settings.task)

    def span(self, slide: str) -> int | None:
        """The side of the slide's patches, if that is known."""
        if slide not in self._spans:
            grid = self._grid_of(slide)
            self._spans[slide] = None if grid is None else grid.span
        return self._spans[slide]

    def table(self, slides: Iterable[str] | None = None) -> pd.DataFrame:
        """One row for each patch with a verdict, on these slides or on all. `given` is its label."""
        wanted = sorted({*self._actions_of, *self._outlined}) if slides is None else slides
        rows = [(slide, *mark)[: len(_COLUMNS)] for slide in wanted for mark in self.on(slide)]
        return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)

    @property
    def set_aside(self) -> int:
        return sum(self._void.values()) + sum(self._on(slide)[1] for slide in list(self._actions_of))

    def number_of(self, label: str | None) -> int | None:
        """A patch label's number, by any name that it has had. None if there is no such label."""
        return self._numbers.get((label or "").casefold())

    def _on(self, slide: str) -> tuple[list[Mark], int]:
        if slide not in self._placed:
            task = self._state.settings.task
            marks = reconciled(self._ranked(slide), task)
            span = self.span(slide) if marks else None
            self._placed[slide] = on_patches(marks, span, task.lesions)
        return self._placed[slide]

    def _in_order(self, slide: str) -> list[Action]:
        return sorted(self._actions_of[slide].values(), key=lambda action: action.position)

    def _ranked(self, slide: str) -> list[Mark]:
        """All of a slide's marks, each after those that it outranks."""
        marks = [mark for action in self._in_order(slide) for mark in self._marks[action.id][slide]]
        marks += self._outlined.get(slide, [])
        return sorted(marks, key=lambda mark: _RANKS[mark.source])

    def _marks_of(self, action: Action) -> tuple[dict[str, list[Mark]], int]:
        """By today's slide. Also returns how many of its places no longer count."""
        places_of: dict[str, list[Place]] = {name: [] for name in action.slide_names}
        for place in action.places:
            places_of.setdefault(place[0], []).append(place)
        marks: dict[str, list[Mark]] = {}
        void = 0
        for name, places in places_of.items():
            then = action.slides.get(name) or self._state.format_1_slides.get(name)
            standing = {
                slide: self._standing(action, self._places_on(slide, action) or places, slide, then)
                for slide in self._state.slides_that_were(name, then)
            }
            marks |= standing
            kept = max(map(len, standing.values()), default=0)
            void += int(not kept) if action.region else len(places) - kept
        return marks, void

    def _places_on(self, slide: str, action: Action) -> list[Place]:
        """Today's patches under the action's region, if it has one."""
        if not action.region or (grid := self._grid_of(slide)) is None:
            return []
        corners = grid.coords[patches_within(shapely.from_wkt(action.region.outline), grid)]
        return [(slide, x, y, grid.span, action.region.label) for x, y in corners.tolist()]

    def _standing(
        self, action: Action, places: Sequence[Place], slide: str, then: SlideVersion | None
    ) -> list[Mark]:
        """Later corrections win: erased tissue over any verdict, and a new slide label over bulk ones."""
        source = "region" if action.region else "bulk" if action.bulk else "person"
        weight = min(1, _MOST_WEIGHT / max(1, len(action.places) or len(places)))
        numbers = {label: self._number(label) for label in {place[4] for place in places}}
        marks = [
            Mark(x, y, span, numbers[label], action.kind, source, action.reviewer, weight, action.overrules)
            for _, x, y, span, label in places
        ]
        if not (then and then.label):
            return marks
        if action.bulk and self.number_of(then.label) != self._state.entries[slide].label:
            marks = [mark for mark in marks if mark.label == DROPPED]
        squares = np.array([mark[:3] for mark in marks], int).reshape(-1, 3)
        gone = erased(self._state, slide, Revision.parse(then.pixels).mask, squares)
        return [mark for mark, is_gone in zip(marks, gone, strict=True) if not is_gone]

    def _number(self, label: str | None) -> int:
        if (number := self.number_of(label)) is None:
            raise HcftError(
                f"{self._state.folder.verdicts}: a verdict says '{label}', which is no longer a class. "
                "List that name for today's class under [groups] in study.toml."
            )
        return number


def _label_numbers(task: Task, groups: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """`groups` gives a renamed class's old names. Labels that only another method has stand for none."""
    numbers = {"": DROPPED, BACKGROUND: len(task.classes) if task.background else DROPPED}
    names = {index: (name, *groups.get(name, ())) for index, name in enumerate(task.classes)}
    for index, aliases in names.items():
        is_label = index in task.lesions and not task.background
        for suffix in (HARD_NEGATIVE_SUFFIX, format_1.HARD_NEGATIVE_SUFFIX):
            hard_negative = task.hard_negative(index) if is_label else DROPPED
            numbers |= {(alias + suffix).casefold(): hard_negative for alias in aliases}
    return numbers | {alias.casefold(): index for index, aliases in names.items() for alias in aliases}
