"""Mapping a function of one slide over many, so that one bad slide never stops the others."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from napari_hcft.errors import BatchError, HcftError, SlideError
from napari_hcft.exchange.features import feature_id
from napari_hcft.files import PathLike
from napari_hcft.progress import Progress, Reporter, Stage
from napari_hcft.slides.opening import find_slides, scenes_of

Item = TypeVar("Item")
Result = TypeVar("Result")

Advance = Callable[[float], None]
"""Takes the share of one slide's work that is done."""

_MAX_THREADS = 8


@dataclass
class Outcome(Generic[Item, Result]):
    results: dict[Item, Result] = field(default_factory=dict)
    failures: dict[Item, SlideError] = field(default_factory=dict)

    def fail(self, failures: dict[Item, SlideError]) -> None:
        """Add the failures of a later stage."""
        self.failures |= failures
        self.results = {item: result for item, result in self.results.items() if item not in failures}

    def raise_failures(self) -> None:
        if self.failures:
            raise BatchError(list(self.failures.values()), len(self.failures) + len(self.results))


def each_slide(
    work: Callable[[Item, Advance], Result],
    items: Sequence[Item],
    stage: Stage,
    report: Reporter,
    weight: Callable[[Item], float] = lambda item: 1,
) -> Outcome[Item, Result]:
    """One slide after another, for work that fills the machine by itself."""
    outcome: Outcome[Item, Result] = Outcome()
    done, total = 0.0, sum(map(weight, items))
    for item in items:

        def advance(share: float, start: float = done, size: float = weight(item)) -> None:
            if share < 1:
                report(Progress(stage, start + share * size, total))

        advance(0)
        try:
            outcome.results[item] = work(item, advance)
        except SlideError as error:
            outcome.failures[item] = error
        done += weight(item)
    if items:
        report(Progress(stage, total, total))
    return outcome


def each_slide_in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], stage: Stage, report: Reporter
) -> Outcome[Item, Result]:
    """Several slides at once, for work that mostly reads and decodes."""
    from loky import cpu_count

    pool = ThreadPoolExecutor(min(_MAX_THREADS, cpu_count()))
    try:
        futures = {item: pool.submit(work, item) for item in items}
        return each_slide(lambda item, _: futures[item].result(), items, stage, report)
    finally:
        pool.shutdown(cancel_futures=True)


def named_slides(
    given: PathLike | Iterable[PathLike], find: Callable[[Path], list[Path]] = find_slides
) -> dict[str, Path]:
    """Slides by id, with each folder standing for the slides in it."""
    named: dict[str, Path] = {}
    for path in map(Path, [given] if isinstance(given, str | os.PathLike) else given):
        found = find(path) if path.is_dir() else scenes_of(path)
        if not found:
            raise HcftError(f"{path}: holds no slides.")
        for slide in found:
            name = feature_id(slide.absolute().name).casefold()
            if named.setdefault(name, slide).resolve() != slide.resolve():
                raise HcftError(
                    f"{slide} and {named[name]} have the same name, so their results would collide."
                )
    return {feature_id(path.absolute().name): path for path in named.values()}
