"""Making one round, stage by stage. A stage whose file exists is skipped. This module loads torch."""

import logging
import shutil
from collections.abc import Iterable
from datetime import UTC, datetime
from hashlib import sha256
from importlib.metadata import version
from tempfile import TemporaryFile

import numpy as np
import pandas as pd

from napari_hcft.cohort.entries import Split
from napari_hcft.errors import HcftError
from napari_hcft.execution.machines import Machines
from napari_hcft.files import copy_file
from napari_hcft.mining.projection import Projection
from napari_hcft.models.classifier import Classifier
from napari_hcft.models.encoder import Encoder
from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.progress import Reporter, within_round
from napari_hcft.store.model_file import read_spec, write_model
from napari_hcft.store.rounds import Plan, Record, RoundFolder, Training, read_json, write_arrays, write_json
from napari_hcft.store.selection import write_selection
from napari_hcft.training.head import fit_head
from napari_hcft.training.loop import TrainingContext
from napari_hcft.training.tuning import LabelledPatches, tune_encoder
from napari_hcft.workflow.features.roster import Roster
from napari_hcft.workflow.review.review import Review
from napari_hcft.workflow.rounds.gathering import check_teachable, gather, tuning_set
from napari_hcft.workflow.rounds.refitting import fit_on_features
from napari_hcft.workflow.rounds.scoring import RoundModel, features_key, read_classifier
from napari_hcft.workflow.rounds.selecting import select
from napari_hcft.workflow.state import State
from napari_hcft.workflow.status import FOUNDATIONS, changes, last_full_round

_NEW_WEIGHTS, _TUNING, _HEAD, _SELECTION = range(4)
_RECORDED_PACKAGES = ("napari-hcft", "torch", "timm", "scikit-learn", "numpy")


class RoundMaker:
    def __init__(
        self, state: State, number: int, roster: Roster, machines: Machines, report: Reporter
    ) -> None:
        self._state = state
        self._settings = state.settings
        self._folder = state.folder.round(number)
        self._parent = state.folder.round(number - 1) if number else None
        self._roster = roster
        self._machines, self._device = machines, machines.device
        self._report = within_round(report, number, str(machines))
        self._tuned = self._folder.scratch / "tuned.safetensors"

    def make(self, *, quick: bool, stop_for_review: bool) -> bool:
        """Returns whether the round is finished, rather than waiting for a review."""
        folder = self._folder
        self._roster.check_trainable()
        plan = self._start()
        tuning = folder.read_tuning()
        quick = tuning.quick if tuning else quick
        if self._parent and not self._can_learn_from(folder, quick):
            self._select(self._parent, plan, quick)
            if stop_for_review:
                return False
        if self._parent and quick:
            self._learn_quickly(self._parent)
        else:
            if self._parent and not tuning:
                self._tune(self._parent)
            self._learn_slides()
        self._finish(plan)
        return True

    def _start(self) -> Plan:
        """Go on with the work left by an earlier run, if it was for the same plan."""
        slides, folder = self._roster.slides(), self._folder
        grids = {tiled.id: tiled.key for tiled in slides}
        if folder.plan.exists():
            begun = folder.read_plan()
            # Settings for stages still to come may change freely, so that a review is not made in vain.
            pending = [
                name for name, file in (("tuning", folder.tuning), ("head", folder.head)) if not file.exists()
            ]
            updated = begun.settings.model_copy(
                update={name: getattr(self._settings, name) for name in pending}
            )
            plan = begun.model_copy(update={"settings": updated})
            if grids.items() <= begun.grids.items() and not changes(
                self._state, plan, begun.slides, self._roster.outcome.failures
            ):
                write_json(folder.plan, plan)
                return plan
        self._state.folder.discard_rounds(folder.number)
        plan = Plan(
            parent=self._parent.number if self._parent else None,
            settings=self._settings,
            slides={tiled.id: self._state.seen(self._state.entries[tiled.id]) for tiled in slides},
            grids=grids,
        )
        write_json(folder.plan, plan)
        return plan

    def _new_classifier(self, encoder: Encoder) -> Classifier:
        settings, number = self._settings, self._folder.number
        quick_rounds = read_spec(self._parent.model).quick_rounds if self._parent else 0
        with self._device.seeded(settings.seed, number, _NEW_WEIGHTS):
            return Classifier(settings.model_spec(encoder.spec, number, quick_rounds), encoder)

    def _classifier_so_far(self) -> Classifier:
        if self._folder.head.exists():
            return read_classifier(self._folder.model, self._device)
        if not self._parent:
            return self._new_classifier(pretrained_encoder(self._settings.encoder))
        tuned = read_classifier(self._tuned, self._device)
        classifier = self._new_classifier(tuned.encoder)
        classifier.patch_classifier = tuned.patch_classifier
        return classifier

    def _context(self, purpose: int, *inputs: object) -> TrainingContext:
        """A checkpoint is named after what it was trained on, and so is never resumed on anything else."""
        digest = sha256(repr((purpose, inputs)).encode()).hexdigest()[:16]
        seed = (self._settings.seed, self._folder.number, purpose)
        return TrainingContext(self._device, seed, self._folder.scratch / f"{digest}.pt", self._report)

    def _encode(self, model: RoundModel) -> None:
        model.encode(self._roster, self._roster.slides(), self._report)
        self._roster.check_trainable()

    def _can_learn_from(self, folder: RoundFolder, quick: bool) -> bool:
        """A quick round may go over the last full round's patches again. A full one needs newer ones."""
        assert self._parent
        if quick or not folder.selection.exists():
            return folder.selection.exists()
        spent = self._state.folder.round(last_full_round(self._state, self._parent.number)).selection
        return not (spent.exists() and spent.read_bytes() == folder.selection.read_bytes())

    def _select(self, folder: RoundFolder, plan: Plan, quick: bool) -> None:
        record = folder.read_record()
        if self._can_learn_from(folder, quick):
            if _chosen_by(record.plan, record.left_out) == _chosen_by(plan, self._roster.outcome.failures):
                copy_file(folder.selection, self._folder.selection)
                return
            logging.getLogger(__name__).warning(
                "The slides or settings have changed since round %d, so patches are chosen anew.",
                folder.number,
            )
        parent = RoundModel.read(self._state, folder, self._machines)
        self._encode(parent)
        context = self._context(_SELECTION, self._settings.head, list(self._roster.outcome.results))
        write_selection(self._folder.selection, select(self._state, self._roster, parent, context))

    def _learn_quickly(self, folder: RoundFolder) -> None:
        """Cut short, a quick round learns again, since that is cheap and there may be new verdicts."""
        parent, review = (
            RoundModel.read(self._state, folder, self._machines),
            Review(self._state, self._folder),
        )
        with self._device.seeded(0):
            classifier = parent.classifier.with_new_patch_classifier()
        self._encode(parent)
        linear, taught = fit_on_features(parent, review, self._roster, self._report)
        classifier.set_patch_classifier(linear)
        copy_file(folder.projection, self._folder.projection)
        write_model(self._folder.model, classifier.spec, classifier.weights())
        self._note_tuning(Training(encoder_key=parent.encoder_key, epochs=[], quick=True), taught, review)
        model = RoundModel(self._state, self._folder, classifier, self._machines)
        model.score(self._roster.slides(), self._report, same_head=parent)

    def _learn_slides(self) -> None:
        model = RoundModel(self._state, self._folder, self._classifier_so_far(), self._machines)
        self._encode(model)
        if not self._folder.head.exists():
            self._fit_head(model)
        model.score(self._roster.slides(), self._report)

    def _tune(self, parent: RoundFolder) -> None:
        model, review = (
            RoundModel.read(self._state, parent, self._machines),
            Review(self._state, self._folder),
        )
        encoder = model.classifier.encoder
        settings, classifier = self._settings, self._new_classifier(encoder)
        if settings.tuning.warm_start and classifier.patch_classifier:
            self._encode(model)
            classifier.set_patch_classifier(fit_on_features(model, review, self._roster, self._report)[0])
        patches = tuning_set(review.patches, by_slide=classifier.patch_classifier is None)
        self._folder.scratch.mkdir(exist_ok=True)
        with TemporaryFile(dir=self._folder.scratch) as file:
            pixels = gather(patches, settings.patches.size, self._roster, file, self._report)
            self._roster.check_trainable()
            patches = patches[patches["slide"].isin(self._roster.outcome.results)]
            parts = [patches[patches["split"] == split] for split in (Split.TRAIN, Split.VAL)]
            check_teachable(parts[0], self._folder.number)
            training, validation = (
                LabelledPatches(
                    pixels,
                    part.index.to_numpy(),
                    part["label"].to_numpy(np.int64),
                    part["slide"].factorize()[0],
                )
                for part in parts
            )
            if not len(validation):
                raise HcftError(
                    f"{self._folder.path}: no validation patch is left. Raise selection.base_count."
                )
            context = self._context(_TUNING, settings.tuning, patches.to_csv(index=False))
            epochs = tune_encoder(classifier, training, validation, settings, context)
        write_model(self._tuned, classifier.spec, classifier.weights())
        self._note_tuning(
            Training(encoder_key=features_key(encoder, settings.patches), epochs=epochs), parts[0], review
        )

    def _note_tuning(self, tuning: Training, taught: pd.DataFrame, review: Review) -> None:
        tuning.patches = {
            name: int((taught["label"] == i).sum()) for i, name in enumerate(review.task.patch_labels)
        }
        tuning.verdicts = [action.id for action in review.actions]
        write_json(self._folder.tuning, tuning)

    def _fit_head(self, model: RoundModel) -> None:
        training, validation = (self._roster.slides(split) for split in (Split.TRAIN, Split.VAL))
        settings, classifier = self._settings.head, model.classifier
        context = self._context(_HEAD, settings, model.encoder_key, list(self._roster.outcome.results))
        sample = model.sample(training)
        classifier.note_typical(sample)
        self._folder.write_projection(Projection.fitted(sample))
        fit = fit_head(classifier.head, model.bags(training), model.bags(validation), settings, context)
        if fit.diagnostics:
            labels = np.array([bag.label for bag in model.bags(validation)])
            write_arrays(self._folder.cdne, labels=labels, **fit.diagnostics)
        write_model(self._folder.model, classifier.spec, classifier.weights())
        write_json(self._folder.head, Training(encoder_key=model.encoder_key, epochs=fit.epochs))

    def _finish(self, plan: Plan) -> None:
        folder, tuning = self._folder, self._folder.read_tuning()
        parent = self._parent.read_record() if self._parent else None
        trained, validated = (
            {name: slide.patient for name, slide in plan.slides.items() if slide.split == split}
            for split in (Split.TRAIN, Split.VAL)
        )
        record = Record(
            plan=plan,
            tuning=tuning,
            head=parent.head if parent and tuning and tuning.quick else read_json(folder.head, Training),
            trained_on=(parent.trained_on if parent else {}) | trained,
            validated_on=(parent.validated_on if parent else {}) | validated,
            left_out={name: str(error) for name, error in self._roster.outcome.failures.items()},
            finished=datetime.now(UTC),
            device=str(self._device),
            versions={package: version(package) for package in _RECORDED_PACKAGES},
        )
        write_json(folder.record, record)
        shutil.rmtree(folder.scratch, ignore_errors=True)


def _chosen_by(plan: Plan, left_out: Iterable[str]) -> list[object]:
    """All that a selection depends on, besides the model."""
    sections = (getattr(plan.settings, name) for name in ("seed", "selection", *FOUNDATIONS))
    return [plan.slides, plan.grids, set(left_out), *sections]
