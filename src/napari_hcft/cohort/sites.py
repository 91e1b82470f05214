"""Which hospital or scanner each slide came from, and whether that gives its label away."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from napari_hcft.cohort.entries import Entry
from napari_hcft.cohort.vocabulary import SITE_NAMES, marks_no_value, plain
from napari_hcft.errors import HcftError, some_of

UNKNOWN = "(unknown)"

_SHUFFLES = 200
# Below this Cramér's V, a link is too weak to matter, however many slides prove it.
_WEAKEST_LINK = 0.25


@dataclass(frozen=True)
class Confounding:
    """How much the sites say about the labels."""

    column: str
    confounded: bool
    right_by_site: float
    """The share of patients who have their site's commonest label."""
    right_by_chance: float
    """The same with the labels shuffled, on average."""

    @property
    def sentence(self) -> str:
        return (
            f"'{self.column}' predicts the label: {self.right_by_site:.0%} of patients have their site's "
            f"commonest one, against {self.right_by_chance:.0%} by chance. A model may learn the site, "
            "and fail at another hospital."
        )


def headings_of(entries: Iterable[Entry]) -> list[str]:
    """Those of the table's other columns."""
    return list(dict.fromkeys(heading for entry in entries for heading, _ in entry.others))


def column_named(name: str, entries: Iterable[Entry]) -> str:
    headings = headings_of(entries)
    for heading in headings:
        if plain(heading) == plain(name):
            return heading
    others = f"The other columns are: {some_of(headings, 20)}." if headings else "There is no other column."
    raise HcftError(f"The slides' table has no column '{name}' to group them by. {others}")


def site_column(entries: Iterable[Entry], named: str | None) -> str | None:
    """The column that was named or, failing that, one with a usual name."""
    by_name = {plain(heading): heading for heading in headings_of(entries)}
    return next((by_name[name] for name in (plain(named or ""), *SITE_NAMES) if name in by_name), None)


def values_in(column: str, entries: Iterable[Entry]) -> dict[str, str]:
    """By slide. Values that differ only in case are one, as first spelt."""
    spellings: dict[str, str] = {}
    cells = {entry.id: dict(entry.others).get(column, "") for entry in entries}
    return {
        slide: UNKNOWN if marks_no_value(cell) else spellings.setdefault(cell.casefold(), cell)
        for slide, cell in cells.items()
    }


def confounding(column: str, entries: Sequence[Entry]) -> Confounding:
    """A permutation test, by patient. It holds for many small sites, where the chi-squared law does not."""
    site_of = values_in(column, entries)
    patients = sorted({(e.patient.casefold(), site_of[e.id], e.label) for e in entries})
    sites = np.unique([site for _, site, _ in patients], return_inverse=True)[1]
    labels = np.unique([label for *_, label in patients], return_inverse=True)[1]
    shape, rng = (sites.max() + 1, labels.max() + 1), np.random.default_rng(0)
    expected = np.outer(np.bincount(sites), np.bincount(labels)) / len(labels)

    def figures(labels: np.ndarray) -> tuple[float, float]:
        counts = np.bincount(sites * shape[1] + labels, minlength=expected.size).reshape(shape)
        return ((counts - expected) ** 2 / expected).sum(), counts.max(axis=1).sum() / len(labels)

    chi_squared, right = figures(labels)
    by_chance, right_by_chance = np.transpose([figures(rng.permutation(labels)) for _ in range(_SHUFFLES)])
    strength = (chi_squared - by_chance.mean()) / len(labels) / max(1, min(shape) - 1)
    confounded = chi_squared > np.quantile(by_chance, 0.99) + 1e-9 and strength > _WEAKEST_LINK**2
    return Confounding(column, bool(confounded), float(right), float(right_by_chance.mean()))


def site_folds(entries: Sequence[Entry], site_of: Mapping[str, str], folds: int, seed: int) -> dict[str, int]:
    """Each slide's fold. Sites stay whole, and those that share a patient stay together."""
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import.

    if unknown := [entry.id for entry in entries if site_of[entry.id] == UNKNOWN]:
        raise HcftError(f"These slides have no site, so sites cannot be held out: {some_of(unknown)}.")
    linked = DisjointSet(site_of.values())
    first_site: dict[str, str] = {}
    for entry in entries:
        linked.merge(site_of[entry.id], first_site.setdefault(entry.patient.casefold(), site_of[entry.id]))
    if linked.n_subsets < folds:
        raise HcftError(
            f"{folds} folds need as many sites that share no patient, and there are {linked.n_subsets}."
        )
    groups = sorted(map(sorted, linked.subsets()))
    counts = Counter((site_of[entry.id], entry.label) for entry in entries)
    labels = sorted({entry.label for entry in entries})
    sizes = np.array([[sum(counts[site, label] for site in group) for label in labels] for group in groups])
    shares, filled = sizes / sizes.sum(axis=0), np.zeros((folds, len(labels)))
    shuffled = np.random.default_rng(seed).permutation(len(groups))
    fold_of: dict[str, int] = {}
    # The largest first, each to the fold that most lacks its classes, and then to the smallest.
    for group in sorted(shuffled, key=lambda group: -sizes[group].sum()):
        fold = int(np.lexsort((filled.sum(axis=1), filled @ shares[group]))[0])
        filled[fold] += shares[group]
        fold_of |= dict.fromkeys(groups[group], fold)
    return {entry.id: fold_of[site_of[entry.id]] for entry in entries}
