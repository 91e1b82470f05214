"""From verdicts on squares of any size to one verdict on each of today's patches."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from napari_hcft.mining.outcomes import DROPPED

Corner = tuple[int, int]

# A patch is a lesion if any of it is, but is anything else only if all of it is, give or take a sliver.
_WHOLE = 0.9


class Mark(NamedTuple):
    """A verdict on one square of a slide."""

    x: int
    y: int
    span: int
    label: int
    verdict: str
    source: str
    reviewer: str
    weight: float = 1
    """How much of a verdict on a single patch it is worth."""
    overrules: bool = False
    """Whether it replaces other people's earlier verdicts, and so cannot disagree with them."""


def on_patches(marks: Iterable[Mark], span: int | None, lesions: Container[int]) -> tuple[list[Mark], int]:
    """One mark for each patch of side `span` that the `marks` decide. Of two, the later one wins.

    Also returns how many of the marks cover too little of any patch to count.
    """
    decided: dict[Corner, Mark] = {}
    parts: dict[Corner, dict[tuple[int, ...], Mark]] = defaultdict(dict)
    smaller, used = set(), set()
    for mark in marks:
        if span is None or mark.span == span:  # Imported patches need not lie on our grid.
            decided[mark.x, mark.y] = mark
            parts.pop((mark.x, mark.y), None)
            continue
        smaller.add(mark[:3])
        for corner in _corners(mark, span):
            if _share(mark, corner, span) >= _WHOLE:
                decided[corner] = _moved(mark, corner, span)
                parts.pop(corner, None)
                used.add(mark[:3])
            else:
                parts[corner].pop(mark[:3], None)
                parts[corner][mark[:3]] = mark
    for corner, squares in parts.items():
        assert span
        if deciding := _deciding(list(squares.values()), corner, span, lesions):
            decided[corner] = _moved(deciding[-1], corner, span)
            used.update(mark[:3] for mark in deciding)
    return list(decided.values()), len(smaller - used)


def _deciding(marks: list[Mark], corner: Corner, span: int, lesions: Container[int]) -> list[Mark]:
    """Of marks on parts of a patch, those that say what the whole patch is, if any do."""
    if lesion := [mark for mark in marks if mark.label in lesions and _is_centred(mark, corner, span)]:
        return lesion

    def meaning(mark: Mark) -> object:
        return mark.verdict if mark.label == DROPPED else mark.label in lesions

    agreeing = [mark for mark in marks if meaning(mark) == meaning(marks[-1])]
    return agreeing if sum(_share(mark, corner, span) for mark in agreeing) >= _WHOLE else []


def _corners(mark: Mark, span: int) -> Iterator[Corner]:
    for top in range(mark.y // span * span, mark.y + mark.span, span):
        for left in range(mark.x // span * span, mark.x + mark.span, span):
            yield left, top


def _share(mark: Mark, corner: Corner, span: int) -> float:
    """How much of the patch the mark covers."""
    width = min(mark.x + mark.span, corner[0] + span) - max(mark.x, corner[0])
    height = min(mark.y + mark.span, corner[1] + span) - max(mark.y, corner[1])
    return width * height / span**2


def _is_centred(mark: Mark, corner: Corner, span: int) -> bool:
    """Whether the centre of the smaller of the two lies in the larger."""
    offsets = (mark.x + mark.span / 2 - corner[0] - span / 2, mark.y + mark.span / 2 - corner[1] - span / 2)
    reach = max(mark.span, span) / 2
    return all(-reach <= offset < reach for offset in offsets)


def _moved(mark: Mark, corner: Corner, span: int) -> Mark:
    return mark._replace(x=corner[0], y=corner[1], span=span)
