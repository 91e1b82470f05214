"""Problems that a user can fix. Each message names the file and the cause."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class HcftError(Exception):
    """A problem with the input or the machine, shown without a traceback."""


class SlideError(HcftError):
    """One slide cannot be used. The others in its batch can."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(path, cause)  # As given, so that it can be pickled.

    def __str__(self) -> str:
        return "{}: {}".format(*self.args)


class BatchError(HcftError):
    """Some slides failed. The work on all the others is finished and saved."""

    def __init__(self, failures: list[SlideError], total: int) -> None:
        super().__init__(failures, total)
        self.failures, self._total = failures, total

    def __str__(self) -> str:
        headline = f"{len(self.failures)} of {self._total} slides failed; the work on the others is saved."
        return bulleted(headline, self.failures) if self._total > 1 else str(self.failures[0])


def bulleted(headline: str, items: Iterable[object]) -> str:
    return "\n".join([headline, *(f"  - {item}" for item in items)])


def did_you_mean(typed: str, choices: Iterable[str]) -> str:
    """A hint to append to a message, or nothing if no choice is close."""
    spellings = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(typed.casefold(), spellings, n=1)
    return f" Did you mean '{spellings[nearest[0]]}'?" if nearest else ""


def some_of(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
