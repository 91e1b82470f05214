"""Several reviewers: where they differ, and how well they agree."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from napari_hcft.mining.outcomes import DROPPED
from napari_hcft.settings import Task
from napari_hcft.store.verdicts import Verdict
from napari_hcft.workflow.review.marks import Mark

DISPUTED = "disputed"
"""The source of a patch on which reviewers differ. It counts as unsure until someone settles it."""
NO_LESION = "no lesion"

Square = tuple[int, int, int]

# Bulk verdicts and outlines are outranked by these, and so never dispute them.
_LOOKED_AT = ("person", "region")


@dataclass(frozen=True)
class Agreement:
    """How well two reviewers agree, on the patches that both judged singly and neither was unsure of."""

    reviewers: tuple[str, str]
    patches: int
    share: float
    """Of those patches, the share on which they agree."""
    kappa: float | None
    """Cohen's. None if both gave one and the same answer throughout, which chance would do too."""

    @property
    def summary(self) -> str:
        first, second = self.reviewers
        kappa = "undefined" if self.kappa is None else f"{self.kappa:.2f}"
        return f"{first} and {second} agree on {self.share:.0%} of {self.patches:,} patches (kappa {kappa})."


def meaning(mark: Mark, task: Task) -> int | str:
    """A lesion class, no lesion, artefact or unsure. Normal and hard negative say the same of the tissue."""
    if mark.label == DROPPED:
        return mark.verdict
    return mark.label if mark.label in task.lesions else NO_LESION


def reconciled(marks: Sequence[Mark], task: Task) -> Sequence[Mark]:
    """A slide's marks, oldest first, each replaced by what all reviewers have said of its square so far."""
    if len({mark.reviewer for mark in marks}) < 2:
        return marks
    return [_outcome(standing, task) for standing in _standing(marks)]


def opinions(marks: Sequence[Mark], task: Task) -> dict[Square, str]:
    """For each square, who says what."""
    latest = {standing[-1][:3]: standing for standing in _standing(marks)}
    return {
        square: "; ".join(f"{mark.reviewer}: {_in_words(mark, task)}" for mark in standing)
        for square, standing in latest.items()
    }


def pairwise_agreement(verdicts: Iterable[tuple[str, Mark]], task: Task) -> list[Agreement]:
    """For each pair with a patch in common. `verdicts` are (slide, mark), oldest first on each slide."""
    names: dict[str, str] = {}
    answers: dict[str, dict[tuple[str, Square], int | str]] = defaultdict(dict)
    for slide, mark in verdicts:
        names[_person(mark)] = mark.reviewer
        answers[_person(mark)][slide, mark[:3]] = meaning(mark, task)
    found = []
    for first, second in combinations(sorted(answers), 2):
        shared = answers[first].keys() & answers[second].keys()
        pairs = [(answers[first][place], answers[second][place]) for place in shared]
        if pairs := [pair for pair in pairs if Verdict.UNSURE not in pair]:
            found.append(_agreement((names[first], names[second]), pairs))
    return found


def _agreement(reviewers: tuple[str, str], pairs: Sequence[tuple[int | str, int | str]]) -> Agreement:
    share = sum(first == second for first, second in pairs) / len(pairs)
    firsts, seconds = Counter(pair[0] for pair in pairs), Counter(pair[1] for pair in pairs)
    by_chance = sum(firsts[answer] * seconds[answer] for answer in firsts) / len(pairs) ** 2
    kappa = (share - by_chance) / (1 - by_chance) if by_chance < 1 else None
    return Agreement(reviewers, len(pairs), share, kappa)


def _standing(marks: Iterable[Mark]) -> Iterator[list[Mark]]:
    """After each mark, every reviewer's latest on its square, oldest first."""
    by_square: dict[Square, dict[str, Mark]] = defaultdict(dict)
    for mark in marks:
        if mark.source not in _LOOKED_AT:
            yield [mark]
            continue
        latest = by_square[mark[:3]]
        if mark.overrules:
            latest.clear()
        latest.pop(_person(mark), None)
        latest[_person(mark)] = mark
        yield list(latest.values())


def _outcome(standing: list[Mark], task: Task) -> Mark:
    """Someone who is unsure disagrees with nobody."""
    if len(standing) == 1:
        return standing[0]
    sure = [mark for mark in standing if mark.verdict != Verdict.UNSURE] or standing
    outcome = sure[-1]._replace(reviewer="; ".join(mark.reviewer for mark in sure))
    if len({meaning(mark, task) for mark in sure}) > 1:
        return outcome._replace(label=DROPPED, verdict=Verdict.UNSURE, source=DISPUTED)
    return outcome


def _person(mark: Mark) -> str:
    return " ".join(mark.reviewer.casefold().split())


def _in_words(mark: Mark, task: Task) -> str:
    if mark.label == DROPPED:
        return mark.verdict
    # "Hard negative" would tell whoever settles it what the model thought.
    if meaning(mark, task) == NO_LESION:
        return task.classes[0] if task.has_normal else NO_LESION
    return task.classes[mark.label]
