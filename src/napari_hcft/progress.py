"""How long work tells its caller where it is. To cancel the work, raise from the callback."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum


class Stage(StrEnum):
    DRAW = "Drawing slides"
    INTAKE = "Checking slides"
    TISSUE = "Finding tissue"
    SELECT = "Selecting patches"
    GATHER = "Reading patches"
    TUNE = "Fine-tuning the encoder"
    REFIT = "Fitting the patch classifier"
    ENCODE = "Encoding patches"
    HEAD = "Training the head"
    SCORE = "Scoring slides"
    COMPARE = "Running the comparison"
    EXPORT = "Exporting"


@dataclass(frozen=True)
class Epoch:
    training_loss: float
    validation_loss: float


@dataclass(frozen=True)
class Progress:
    """`done` out of `total`. While training, `total` is where early stopping would end it now."""

    stage: Stage
    done: float
    total: float
    round: int | None = None
    epochs: tuple[Epoch, ...] = ()
    device: str = ""
    run: str = ""
    """Which run of a comparison this is, or that it is on the test slides."""

    @property
    def finished(self) -> bool:
        return self.done >= self.total

    @property
    def title(self) -> str:
        where = ", ".join(filter(None, [self.run, "" if self.round is None else f"round {self.round}"]))
        return f"{where}: {self.stage}".capitalize() if where else self.stage


Reporter = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """The reporter for callers who do not watch."""


def within_round(report: Reporter, number: int, device: str) -> Reporter:
    return lambda progress: report(replace(progress, round=number, device=device))


class Pace:
    """Turns a stream of progress into time left."""

    def __init__(self) -> None:
        self._last: Progress | None = None
        self._started = time.monotonic()
        self._done_at_start = 0.0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def note(self, progress: Progress) -> bool:
        """Returns whether this is the start of a stage."""
        last, self._last = self._last, progress
        if last and last.title == progress.title and last.done <= progress.done:
            return False
        self._started, self._done_at_start = time.monotonic(), progress.done
        return True

    def detail(self, progress: Progress) -> str:
        parts = []
        if progress.epochs:
            parts.append(
                f"epoch {len(progress.epochs)}, validation loss {progress.epochs[-1].validation_loss:.3f}"
            )
        if progress.finished:
            parts.append(f"took {duration(self.elapsed)}")
        elif (gained := progress.done - self._done_at_start) > 0 and self.elapsed > 1:
            parts.append(f"{duration(self.elapsed * (progress.total - progress.done) / gained)} left")
        return ", ".join(parts)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 100 * 60 else f"{seconds / 3600:.1f} h"
