"""A study's inputs as they stand at one moment: what the stages and the reports both start from."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from napari_hcft.cohort.entries import Entry, Split
from napari_hcft.cohort.patients import patient_key
from napari_hcft.errors import HcftError, SlideError, did_you_mean
from napari_hcft.slides import Slide, open_slide
from napari_hcft.slides.annotation_files import Frame
from napari_hcft.slides.annotations import Annotation, read_annotation
from napari_hcft.slides.opening import fingerprint
from napari_hcft.slides.tissue import Tissue, detect_tissue
from napari_hcft.store.config import Config, read_config
from napari_hcft.store.entries import read_entries
from napari_hcft.store.failures import read_failures
from napari_hcft.store.fingerprints import Fingerprints, Revision, SlideVersion
from napari_hcft.store.folder import StudyFolder
from napari_hcft.store.migration import format_1_slides, migrate
from napari_hcft.store.rounds import Record, SlideSeen
from napari_hcft.store.scores import RoundScores
from napari_hcft.store.tissue import mask_digest, read_painted
from napari_hcft.store.version import FORMAT
from napari_hcft.study_settings import Settings

DAMAGE = "damage"


@dataclass(frozen=True)
class State:
    """A slide is its content, and its id is only today's name for it. Each file is looked at once."""

    folder: StudyFolder
    config: Config
    entries: dict[str, Entry]
    _contents: dict[str, str | None] = field(default_factory=dict, init=False)
    _mask_digests: dict[Path, str] = field(default_factory=dict, init=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        config_file = StudyFolder(path).config
        if not config_file.is_file():
            raise HcftError(f"{path}: is not a study (it has no study.toml). Make one with `hcft init`.")
        config = read_config(config_file)
        folder = StudyFolder(path, config.shares_with)
        entries = sorted(read_entries(folder.entries, config.settings.task), key=lambda entry: entry.id)
        if config.format < FORMAT:
            migrate(folder, config)
        return cls(folder, config, {entry.id: entry for entry in entries})

    @property
    def settings(self) -> Settings:
        return self.config.settings

    def entry(self, slide: str) -> Entry:
        if slide not in self.entries:
            raise HcftError(f"{self.folder.path}: has no slide '{slide}'.{did_you_mean(slide, self.entries)}")
        return self.entries[slide]

    def in_splits(self, *splits: Split) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.split in splits]

    def label_of(self, entry: Entry) -> str:
        return self.settings.task.classes[entry.label]

    # Identity

    def content(self, slide: str) -> str | None:
        """The fingerprint of the slide's file or, if that is out of reach, the last one known."""
        if slide not in self._contents:
            entry, config = self.entries[slide], self.config
            folder, file = (
                (config.features, entry.features) if config.features else (config.slides, entry.file)
            )
            assert folder
            self._contents[slide] = self._fingerprints.of(folder, file) or self._last_contents.get(slide)
        return self._contents[slide]

    def note_contents(self, contents: Mapping[str, str]) -> None:
        """Slides that have just been read are as they were then, even if that is not as they first were."""
        self.look_at_slides()
        self._contents.update(contents)

    def look_at_slides(self) -> None:
        """Take every fingerprint that is not yet known, and keep them for next time."""
        for slide in self.entries:
            self.content(slide)
        self._fingerprints.save()

    def pixels(self, slide: str) -> str:
        """Changes with the slide's content, its pixel size or its painted mask."""
        mpp = self.entries[slide].mpp
        return str(Revision(self.content(slide), None if mpp is None else str(mpp), self.mask_digest(slide)))

    def version(self, slide: str) -> SlideVersion:
        return SlideVersion(label=self.label_of(self.entries[slide]), pixels=self.pixels(slide))

    def seen(self, entry: Entry) -> SlideSeen:
        assert entry.split is not None
        return SlideSeen(**dict(self.version(entry.id)), patient=entry.patient, split=entry.split)

    def slides_that_were(self, name: str, then: SlideVersion | None) -> list[str]:
        """Today's ids for what was once called `name`. Where its content is not known, the id has to do."""
        if then and then.content and (same := self._by_content.get(then.content)):
            return same
        if name in self.entries and not (then and then.content and self.content(name)):
            return [name]
        return []

    def in_learning_order(self, entries: Iterable[Entry]) -> list[Entry]:
        """By content, so that what is learnt does not depend on what the slides are called."""
        return sorted(entries, key=lambda entry: (self.content(entry.id) or "", entry.id))

    def unseen(self, record: Record, split: Split) -> list[Entry]:
        """The slides of a split on which a round may be scored: not those of patients it learnt from."""
        used = record.trained_on | (record.validated_on if split == Split.TEST else {})
        patients = {patient_key(patient) for patient in used.values() if patient}
        patients |= {patient_key(e.patient) for e in self.entries.values() if self.content(e.id) in used}
        return [entry for entry in self.in_splits(split) if patient_key(entry.patient) not in patients]

    @cached_property
    def format_1_slides(self) -> dict[str, SlideVersion]:
        return format_1_slides(self.folder, self.config)

    @cached_property
    def _fingerprints(self) -> Fingerprints:
        return Fingerprints(self.folder.sources)

    @cached_property
    def _last_contents(self) -> dict[str, str | None]:
        """For slides that are out of reach and whose fingerprints are lost, what the rounds remember."""
        contents = {name: slide.content for name, slide in self.format_1_slides.items()}
        for round in self.folder.rounds():
            contents |= RoundScores(round, self.pixels).contents()
        return contents

    @cached_property
    def _by_content(self) -> dict[str | None, list[str]]:
        slides = defaultdict(list)
        for slide in self.entries:
            slides[self.content(slide)].append(slide)
        return dict(slides)

    # What is stored about the slides as they now are

    def scores(self, round: int) -> RoundScores:
        return RoundScores(self.folder.round(round), self.pixels)

    def failures(self) -> dict[str, str]:
        """The slides that failed when last tried, with the cause."""
        return {slide: cause for stage, slide, cause in self._problems() if stage != DAMAGE}

    def damage(self) -> dict[str, str]:
        """The slides that are used in spite of a few unreadable tiles."""
        return {slide: cause for stage, slide, cause in self._problems() if stage == DAMAGE}

    def _problems(self) -> list[tuple[str, str, str]]:
        return [
            (stage, slide, failure.cause)
            for stage, failures in read_failures(self.folder.failures).items()
            for slide, failure in failures.items()
            if slide in self.entries and failure.pixels in (self.pixels(slide), None)
        ]

    # Slides and their tissue

    def slide_path(self, slide: str) -> Path:
        if not (self.config.slides and (file := self.entry(slide).file)):
            raise SlideError(
                Path(slide),
                "the study has its features but not the slide. Add it with `hcft update --slides`.",
            )
        return self.config.slides / file

    def open_slide(self, slide: str) -> Slide:
        return open_slide(self.slide_path(slide), mpp=self.entry(slide).mpp)

    def origin(self, slide: str) -> tuple[int, int]:
        """Where the slide's scanned area starts. It is kept with the tissue, for when it is out of reach."""
        if not self.entry(slide).file:
            return 0, 0
        try:
            with self.open_slide(slide) as opened:
                return opened.origin
        except SlideError:
            if known := self.folder.tissue.origin(slide, self.content(slide)):
                return known
            raise

    def read_annotation(self, slide: str, path: Path) -> Annotation:
        def size() -> tuple[int, int]:
            with self.open_slide(slide) as opened:
                return opened.width, opened.height

        frame = Frame(lambda: self.origin(slide), size)
        return read_annotation(path, frame, self.settings.task, self.entries[slide].label, self.config.groups)

    def tissue(self, name: str, slide: Slide, *, painted: bool = True) -> Tissue:
        """The painted mask if there is one. Otherwise it is detected, once."""
        if painted and (path := self.mask_file(name)):
            return read_painted(path)
        source, store = f"{fingerprint(slide.path)} {slide.mpp}", self.folder.tissue
        if detected := store.read_detected(name, source):
            return detected
        tissue, overview = detect_tissue(slide)
        store.write_detected(name, source, tissue, overview, slide.origin)
        return tissue

    def mask_file(self, slide: str) -> Path | None:
        if not self._masks:
            return None
        return self._masks.get(self.content(slide) or slide) or self._masks.get(slide)

    def mask_digest(self, slide: str) -> str | None:
        if not (path := self.mask_file(slide)):
            return None
        if path not in self._mask_digests:
            self._mask_digests[path] = mask_digest(path)
        return self._mask_digests[path]

    def keep_mask(self, slide: str, tissue: Tissue | None) -> None:
        """Use this mask for the slide from now on, or, given None, the detected one again."""
        if not (content := self.content(slide)):
            raise SlideError(self.slide_path(slide), "no such file.")
        old = self.mask_file(slide)
        new = self.folder.tissue.write_painted(slide, content, tissue, old)
        for name in (content, slide):
            self._masks.pop(name, None)
        if new:
            self._masks[content] = new
            self._mask_digests.pop(new, None)

    @cached_property
    def _masks(self) -> dict[str, Path]:
        return self.folder.tissue.painted({name: each.content for name, each in self.format_1_slides.items()})
