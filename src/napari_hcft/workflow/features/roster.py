"""The slides that take part in a run. One that fails is named, set aside, and tried again next time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from napari_hcft.cohort.entries import Entry, Split
from napari_hcft.cohort.splits import reasons_not_to_train
from napari_hcft.errors import BatchError, HcftError, SlideError, bulleted
from napari_hcft.execution.batch import Outcome, each_slide_in_threads
from napari_hcft.execution.machines import Machines
from napari_hcft.progress import Reporter, Stage
from napari_hcft.settings import PatchSettings
from napari_hcft.store.failures import Failure, read_failures, write_failures
from napari_hcft.workflow.features.tiling import TiledSlide
from napari_hcft.workflow.state import State

# More failures than this mean a lost drive rather than bad slides, and a model of the rest would mislead.
_MAX_FAILED_SHARE = 0.2


def _tile(state: State, patches: PatchSettings, name: str, device: str = "") -> TiledSlide:
    if folder := state.config.features:
        entry, encoder = state.entries[name], state.settings.encoder
        return TiledSlide.imported(
            name, folder / entry.features, entry.mpp, patches, encoder.name, encoder.imported_microns
        )
    with state.open_slide(name) as slide:
        return TiledSlide.of(name, slide, state.tissue(name, slide), patches)


class Roster:
    def __init__(
        self,
        state: State,
        entries: Sequence[Entry],
        patches: PatchSettings,
        report: Reporter,
        machines: Machines | None = None,
    ) -> None:
        """Tile the slides, finding their tissue if that has not been done."""
        self._state = state
        entries = state.in_learning_order(entries)
        names = [entry.id for entry in entries]
        self.outcome: Outcome[str, TiledSlide]
        if machines and machines.scheduler:
            # A task is sent its own slide's entry, not the whole cohort's.
            tasks = {e.id: partial(_tile, replace(state, entries={e.id: e}), patches, e.id) for e in entries}
            self.outcome = machines.hand_out(tasks, Stage.TISSUE, report)
        else:
            self.outcome = each_slide_in_threads(partial(_tile, state, patches), names, Stage.TISSUE, report)
        state.note_contents({name: tiled.source for name, tiled in self.outcome.results.items()})
        self.record(Stage.TISSUE, names, self.outcome.failures)

    def slides(self, *splits: Split) -> list[TiledSlide]:
        """Those still in the run, from these splits or from all."""
        entries = self._state.entries
        return [
            tiled for name, tiled in self.outcome.results.items() if entries[name].split in (splits or Split)
        ]

    def record(self, stage: Stage, tried: Iterable[str], failures: dict[str, SlideError]) -> None:
        """Set aside the slides that failed in a stage, and forgive those that no longer do."""
        self.outcome.fail(failures)
        self.note(stage.name.lower(), tried, failures)

    def note(self, key: str, tried: Iterable[str], outcomes: Mapping[str, object]) -> None:
        state, names = self._state, set(tried)
        stored = read_failures(state.folder.failures)
        causes = {name: failure for name, failure in stored.get(key, {}).items() if name not in names}
        causes |= {
            name: Failure(cause=str(each), pixels=state.pixels(name)) for name, each in outcomes.items()
        }
        if causes != stored.get(key, {}):
            write_failures(state.folder.failures, stored | {key: causes})

    def check_trainable(self) -> None:
        self.stop_if_depleted()
        entries = [self._state.entries[name] for name in self.outcome.results]
        if reasons := reasons_not_to_train(entries, self._state.settings.task):
            causes = [*reasons, *self.outcome.failures.values()]
            raise HcftError(bulleted(f"{self._state.folder.entries}: cannot train on these slides.", causes))

    def stop_if_depleted(self) -> None:
        failures = list(self.outcome.failures.values())
        total = len(failures) + len(self.outcome.results)
        if len(failures) > _MAX_FAILED_SHARE * total:
            raise BatchError(failures, total)
