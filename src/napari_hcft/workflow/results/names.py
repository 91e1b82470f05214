"""What slides and patients are called in files that leave the study."""

from dataclasses import dataclass
from typing import Self

from napari_hcft.store.pseudonyms import Pseudonyms
from napari_hcft.workflow.state import State


@dataclass(frozen=True)
class Names:
    slides: dict[str, str]
    patients: dict[str, str]
    hidden: bool

    @classmethod
    def of(cls, state: State, pseudonyms: bool) -> Self:
        entries = state.entries.values()
        if not pseudonyms:
            return cls({e.id: e.id for e in entries}, {e.patient: e.patient for e in entries}, hidden=False)
        aliases = Pseudonyms(state.folder.path, entries)
        return cls(aliases.slides, aliases.patients, hidden=True)
