"""A round while it is being made: its plan, how far it is, and what its stages share. This loads torch."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import IntEnum
from hashlib import sha256
from importlib.metadata import version
from itertools import takewhile
from typing import Self

from napari_hcft.cohort.entries import Split
from napari_hcft.execution.machines import Machines
from napari_hcft.mining.probe import Probe
from napari_hcft.models.classifier import Classifier
from napari_hcft.models.encoder import Encoder
from napari_hcft.progress import Reporter, within_round
from napari_hcft.specs import slide_digest
from napari_hcft.store.json_files import write_json
from napari_hcft.store.model_file import read_spec, write_model
from napari_hcft.store.rounds import Plan, Record, RoundFolder, RoundKind, Step
from napari_hcft.training.loop import TrainingContext
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.freshness import FOUNDATIONS, changes, weights_fingerprint
from napari_hcft.workflow.rounds.planning import PlannedRound
from napari_hcft.workflow.rounds.provenance import round_that_tuned
from napari_hcft.workflow.rounds.scoring import RoundModel
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import RoundStatus

_SETTINGS_OF_STEP = {Step.SELECT: "selection", Step.TUNE: "tuning", Step.HEAD: "head"}
_RECORDED_PACKAGES = ("napari-hcft", "torch", "timm", "scikit-learn", "numpy")


class Purpose(IntEnum):
    """Each has a random stream of its own."""

    NEW_WEIGHTS = 0
    TUNING = 1
    HEAD = 2
    SELECTION = 3


@dataclass
class Attempt:
    state: State
    folder: RoundFolder
    plan: Plan
    roster: Roster
    machines: Machines
    report: Reporter
    probes: dict[object, Probe] = field(default_factory=dict)
    """Those fitted so far, by `probe_key`. Several stages need the same one."""

    def __post_init__(self) -> None:
        self.report = within_round(self.report, self.folder.number, str(self.machines))

    @classmethod
    def begin(
        cls,
        state: State,
        planned: PlannedRound,
        parent: RoundStatus | None,
        roster: Roster,
        machines: Machines,
        report: Reporter,
    ) -> Self:
        """Go on with the work left by an earlier run, if it was done on the same inputs."""
        roster.check_trainable()
        folder, slides = state.folder.round(planned.number), roster.slides()
        plan = Plan(
            kind=planned.kind,
            parent=parent.round if parent else None,
            parent_id=parent.record.plan.id if parent else None,
            settings=state.settings,
            weights=None if parent else weights_fingerprint(state.settings.encoder),
            slides={tiled.id: state.seen(state.entries[tiled.id]) for tiled in slides},
            grids={tiled.id: tiled.key for tiled in slides},
        )
        begun = None if folder.find_record() else folder.find_plan()
        if begun and _has_same_inputs(state, begun, plan, roster):
            done = list(takewhile(folder.has_result_of, begun.done))
            plan = begun.model_copy(update={"kind": plan.kind, "settings": plan.settings, "done": done})
        else:
            state.folder.discard_round(folder)
        write_json(folder.plan, plan)
        return cls(state, folder, plan, roster, machines, report)

    def is_done(self, step: Step) -> bool:
        return step in self.plan.done

    def note(self, step: Step | None = None, **progress: object) -> None:
        """Record that a step is done, and any other of the plan's fields."""
        done = list(dict.fromkeys([*self.plan.done, step])) if step else self.plan.done
        self.plan = self.plan.model_copy(update={"done": done, **progress})
        write_json(self.folder.plan, self.plan)

    def read_parent(self) -> RoundModel:
        assert self.plan.parent is not None
        return RoundModel.read(self.state, self.state.folder.round(self.plan.parent), self.machines)

    def model(self, classifier: Classifier) -> RoundModel:
        return RoundModel(self.state, self.folder, classifier, self.machines)

    def new_classifier(self, encoder: Encoder, tunings: int) -> Classifier:
        """With a random head and patch classifier, on an encoder that has been tuned `tunings` times."""
        settings, number = self.plan.settings, self.folder.number
        with self.machines.device.seeded(settings.seed, number, Purpose.NEW_WEIGHTS.value):
            return Classifier(settings.model_spec(encoder.spec, number, number - tunings), encoder)

    def write_model(self, classifier: Classifier) -> None:
        contents = self._learnt_from(Split.TRAIN) | self._learnt_from(Split.VAL)
        spec = classifier.spec.model_copy(update={"learnt_from": tuple(sorted(map(slide_digest, contents)))})
        write_model(self.folder.model, spec, classifier.weights())

    def encode(self, model: RoundModel) -> None:
        """Make sure of the features of every slide that is still in the run."""
        model.encode(self.roster, self.roster.slides(), self.report)
        self.roster.check_trainable()

    def training_context(self, purpose: Purpose, *inputs: object) -> TrainingContext:
        """A checkpoint is named after what it was trained on, and so is never resumed on anything else."""
        slides = [tiled.key for tiled in self.roster.slides()]
        digest = sha256(repr((purpose, slides, inputs)).encode()).hexdigest()[:16]
        seed = (self.plan.settings.seed, self.folder.number, purpose.value)
        return TrainingContext(self.machines.device, seed, self.folder.scratch / f"{digest}.pt", self.report)

    def probe_key(self, model: RoundModel, verdicts: Sequence[str]) -> object:
        return model.encoder_key, tuple(verdicts), tuple(tiled.key for tiled in self.roster.slides())

    def finish(self) -> None:
        folder, plan = self.folder, self.plan
        used = {tiled.source for tiled in self.roster.slides()}
        slides = {name: slide for name, slide in plan.slides.items() if slide.content in used}
        parent = self._parent_record()
        head = parent.head if parent and plan.kind == RoundKind.QUICK else folder.read_head()
        assert head
        record = Record(
            plan=plan.model_copy(update={"slides": slides}),
            tuning=folder.read_tuning(),
            head=head,
            trained_on=self._learnt_from(Split.TRAIN),
            validated_on=self._learnt_from(Split.VAL),
            left_out={name: str(error) for name, error in self.roster.outcome.failures.items()},
            finished=datetime.now(UTC),
            device=str(self.machines.device),
            versions={package: version(package) for package in _RECORDED_PACKAGES},
            has_readout=read_spec(folder.model).has_readout,
        )
        write_json(folder.record, record)
        shutil.rmtree(folder.scratch, ignore_errors=True)

    def _parent_record(self) -> Record | None:
        return None if self.plan.parent is None else self.state.folder.round(self.plan.parent).read_record()

    def _learnt_from(self, split: Split) -> dict[str, str]:
        """Its own slides of a split, even those that failed part of the way, and its ancestors'."""
        own = {s.content or name: s.patient for name, s in self.plan.slides.items() if s.split == split}
        parent = self._parent_record()
        ancestor = parent or round_that_tuned(self.state, self.plan.settings.encoder.weights_file)
        if not ancestor:
            return own
        inherited = ancestor.trained_on if split == Split.TRAIN else ancestor.validated_on
        # Another study's names for its patients mean nothing here.
        return (inherited if parent else dict.fromkeys(inherited, "")) | own


def _has_same_inputs(state: State, begun: Plan, wanted: Plan, roster: Roster) -> bool:
    """Settings for steps still to come may change freely, so that a review is not made in vain."""
    sections = ["seed", *FOUNDATIONS, *(_SETTINGS_OF_STEP[step] for step in begun.done)]
    return (
        begun.parent_id == wanted.parent_id
        and set(wanted.grids.values()) <= set(begun.grids.values())
        and not changes(state, begun, roster.outcome.failures, sections)
    )
