"""Telling which slides are one patient's, so that no patient is both trained and tested on."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from napari_hcft.cohort.entries import Entry


@cache
def patient_key(patient: str) -> tuple[str, ...]:
    """The same for one id however it was typed or saved: 7, 007 and 7.0, or P-01 and p1."""
    text = re.sub(r"^(\d+)\.0+$", r"\1", unicodedata.normalize("NFKC", patient).casefold())
    parts = re.findall(r"\d+|[^\d\s_.,/\-]+", text)
    return tuple(part.lstrip("0") for part in parts)


def join_patients(
    entries: Sequence[Entry], groups: Iterable[Sequence[Entry]]
) -> tuple[list[Entry], list[str]]:
    """Make the slides of each group one patient's, under the name that comes first in `entries`.

    Returns
    -------
    entries
        All of them, in order.
    joined
        For each patient who had several names, those names, as "'7' and '007'".
    """
    spellings: dict[str, str] = {}
    for entry in entries:
        spellings.setdefault(entry.patient.casefold(), entry.patient)
    order = {name: index for index, name in enumerate(spellings)}
    aliases = {name: {name} for name in spellings}
    for group in groups:
        names = set().union(*(aliases[name] for name in {entry.patient.casefold() for entry in group}))
        aliases.update(dict.fromkeys(names, names))
    renamed, joined = {}, []
    for name, names in aliases.items():
        if len(names) > 1 and name not in renamed:
            renamed.update(dict.fromkeys(names, spellings[name]))
            joined.append(
                " and ".join(f"'{spellings[alias]}'" for alias in sorted(names, key=order.__getitem__))
            )
    return [replace(e, patient=renamed.get(e.patient.casefold(), e.patient)) for e in entries], joined
