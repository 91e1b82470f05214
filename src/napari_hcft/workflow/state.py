"""A study as it stands on disk at one moment: what the stages and the reports both start from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from napari_hcft.cohort.entries import Entry, Split
from napari_hcft.errors import HcftError, SlideError, did_you_mean
from napari_hcft.slides import Slide, open_slide
from napari_hcft.slides.opening import fingerprint
from napari_hcft.slides.tissue import Tissue, detect_tissue
from napari_hcft.store.config import Config, read_config
from napari_hcft.store.entries import read_entries
from napari_hcft.store.folder import StudyFolder
from napari_hcft.store.rounds import Record, SlideSeen
from napari_hcft.study_settings import Settings

DAMAGE = "damage"


@dataclass(frozen=True)
class State:
    folder: StudyFolder
    config: Config
    entries: dict[str, Entry]

    @classmethod
    def read(cls, path: Path) -> Self:
        folder = StudyFolder(path)
        if not folder.config.is_file():
            raise HcftError(f"{path}: is not a study (it has no study.toml). Make one with `hcft init`.")
        config = read_config(folder.config)
        entries = sorted(read_entries(folder.entries, config.settings.task), key=lambda entry: entry.id)
        return cls(StudyFolder(path, config.shares_with), config, {entry.id: entry for entry in entries})

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @cached_property
    def painted(self) -> dict[str, str]:
        return self.folder.tissue.painted()

    @cached_property
    def _sources(self) -> dict[str, str]:
        return self.folder.read_sources()

    @cached_property
    def failures(self) -> dict[str, str]:
        """The slides that failed when last tried, with the cause."""
        stages = [causes for stage, causes in self.folder.read_failures().items() if stage != DAMAGE]
        return {slide: cause for stage in stages for slide, cause in stage.items() if slide in self.entries}

    @cached_property
    def damage(self) -> dict[str, str]:
        """The slides that are used in spite of a few unreadable tiles."""
        return {
            slide: note
            for slide, note in self.folder.read_failures().get(DAMAGE, {}).items()
            if slide in self.entries
        }

    def entry(self, slide: str) -> Entry:
        if slide not in self.entries:
            raise HcftError(f"{self.folder.path}: has no slide '{slide}'.{did_you_mean(slide, self.entries)}")
        return self.entries[slide]

    def in_splits(self, *splits: Split) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.split in splits]

    def label_of(self, entry: Entry) -> str:
        return self.settings.task.classes[entry.label]

    def seen(self, entry: Entry) -> SlideSeen:
        assert entry.split is not None
        return SlideSeen(
            patient=entry.patient, label=self.label_of(entry), split=entry.split, pixels=self.pixels(entry.id)
        )

    def pixels(self, slide: str) -> str:
        """Changes with the slide's file, its pixel size or its painted mask."""
        return f"{self._sources.get(slide)} {self.entries[slide].mpp} {self.painted.get(slide)}"

    def note_sources(self, sources: dict[str, str]) -> None:
        if not sources.items() <= self._sources.items():
            self._sources.update(self.folder.read_sources() | sources)
            self.folder.write_sources(self._sources)

    def unseen(self, record: Record, split: Split) -> list[Entry]:
        """The slides of a split on which a round may be scored: not those of patients it learnt from."""
        used = record.trained_on | (record.validated_on if split == Split.TEST else {})
        patients = {patient.casefold() for patient in used.values()}
        return [e for e in self.in_splits(split) if e.id not in used and e.patient.casefold() not in patients]

    def open_slide(self, slide: str) -> Slide:
        return open_slide(self.slide_path(slide), mpp=self.entry(slide).mpp)

    def slide_path(self, slide: str) -> Path:
        if not (self.config.slides and (file := self.entry(slide).file)):
            raise SlideError(
                Path(slide),
                "the study has its features but not the slide. Add it with `hcft update --slides`.",
            )
        return self.config.slides / file

    def origin(self, slide: str) -> tuple[int, int]:
        if (known := self.folder.tissue.origin(slide)) or not self.entry(slide).file:
            return known or (0, 0)
        with self.open_slide(slide) as opened:
            return opened.origin

    def tissue(self, name: str, slide: Slide, *, painted: bool = True) -> Tissue:
        """The painted mask if there is one. Otherwise it is detected, once."""
        source = f"{fingerprint(slide.path)} {slide.mpp}"
        store = self.folder.tissue
        if stored := (painted and store.read_painted(name)) or store.read_detected(name, source):
            return stored
        tissue, overview = detect_tissue(slide)
        store.write_detected(name, source, tissue, overview, slide.origin)
        return tissue
