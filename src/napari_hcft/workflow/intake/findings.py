"""What checking a cohort has found."""

from dataclasses import dataclass, field
from pathlib import Path

from napari_hcft.cohort.entries import Entry, Split
from napari_hcft.exchange.features import FeatureFile
from napari_hcft.settings import Task


@dataclass
class Intake:
    """The slides that a study would have, and what stands in the way."""

    task: Task
    entries: list[Entry] = field(default_factory=list)
    unusable: list[str] = field(default_factory=list)
    """Rows and slides that cannot be used. A study can be made without them."""
    blockers: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    imported: dict[Path, FeatureFile] = field(default_factory=dict)
    """What each file of imported features holds."""

    def count(self, label: int, split: Split) -> int:
        return sum(entry.label == label and entry.split == split for entry in self.entries)
