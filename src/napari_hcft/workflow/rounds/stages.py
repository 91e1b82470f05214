"""The stages that rounds are made of. One whose step is done gives back its result. This loads torch."""

import logging
from tempfile import TemporaryFile

import numpy as np
import pandas as pd

from napari_hcft.cohort.entries import Split
from napari_hcft.errors import HcftError
from napari_hcft.files import copy_file
from napari_hcft.mining.projection import Projection
from napari_hcft.models.classifier import Classifier
from napari_hcft.progress import Epoch
from napari_hcft.store.json_files import write_json
from napari_hcft.store.model_file import write_model
from napari_hcft.store.rounds import Plan, RoundKind, Step, Training, write_arrays
from napari_hcft.store.selection import write_selection
from napari_hcft.training.head import fit_head
from napari_hcft.training.tuning import LabelledPatches, tune_encoder
from napari_hcft.workflow.freshness import FOUNDATIONS, changes
from napari_hcft.workflow.review.review import Review
from napari_hcft.workflow.rounds.attempt import Attempt, Purpose
from napari_hcft.workflow.rounds.gathering import check_teachable, gather, tuning_set
from napari_hcft.workflow.rounds.probing import probe_as_classifier
from napari_hcft.workflow.rounds.refitting import fit_on_features
from napari_hcft.workflow.rounds.scoring import RoundModel, features_key, read_classifier
from napari_hcft.workflow.rounds.selecting import select


def choose_patches(attempt: Attempt) -> bool:
    """Give the round its selection. Returns whether that is new, and so not yet reviewed."""
    if attempt.is_done(Step.SELECT) and _may_learn_from(attempt, attempt.plan):
        return False
    previous = attempt.state.folder.round(attempt.folder.number - 1)
    plan = previous.read_record().plan
    # A self-training round has to fit its probe anyway, and its selection then reflects the latest verdicts.
    reuses = not attempt.plan.settings.self_trains and _may_learn_from(attempt, plan)
    if reuses and previous.has_result_of(Step.SELECT):
        if _would_select_alike(attempt, plan):
            copy_file(previous.selection, attempt.folder.selection)
            attempt.note(Step.SELECT, selected_in=plan.selected_in, slides=plan.slides)
            return True
        logging.getLogger(__name__).warning(
            "The slides or settings have changed since round %d, so patches are chosen anew.", previous.number
        )
    write_selection(attempt.folder.selection, select(attempt))
    attempt.note(Step.SELECT, selected_in=attempt.folder.number)
    return True


def _may_learn_from(attempt: Attempt, plan: Plan) -> bool:
    """A quick round may go over its parent's patches again. A full one needs those that its parent chose."""
    assert attempt.plan.parent is not None
    if plan.selected_in is None:
        return False
    return attempt.plan.kind == RoundKind.QUICK or plan.selected_in > attempt.plan.parent


def _would_select_alike(attempt: Attempt, plan: Plan) -> bool:
    sections = ("seed", *FOUNDATIONS, "selection")
    return (
        attempt.plan.parent_id in (plan.id, plan.parent_id)
        and set(attempt.plan.grids.values()) <= set(plan.grids.values())
        and len(plan.slides) == len(attempt.roster.slides())
        and not changes(attempt.state, plan, attempt.roster.outcome.failures, sections)
    )


def refit_patch_classifier(attempt: Attempt, parent: RoundModel) -> RoundModel:
    """Fit a new patch classifier on the parent's stored features, and keep its encoder and its head."""
    folder, review = attempt.folder, Review(attempt.state, attempt.folder)
    self_trains = attempt.plan.settings.self_trains
    with attempt.machines.device.seeded(0):
        classifier = parent.classifier.with_new_patch_classifier(folder.number, has_readout=self_trains)
    attempt.encode(parent)
    if self_trains:
        linear = probe_as_classifier(attempt, parent)
        taught = tuning_set(review.patches, attempt.roster).query("split == 'train'")
        check_teachable(taught, folder.number)
    else:
        linear, taught = fit_on_features(parent, review, attempt.roster, attempt.report)
    classifier.set_patch_classifier(linear)
    copy_file(parent.folder.projection, folder.projection)
    attempt.write_model(classifier)
    write_json(folder.tuning, _tuning_record(parent.encoder_key, [], taught, review))
    return attempt.model(classifier)


def fine_tune(attempt: Attempt) -> Classifier:
    """Tune the parent's encoder on the reviewed patches. The head that comes with it is still random."""
    folder, device = attempt.folder, attempt.machines.device
    if attempt.is_done(Step.TUNE):
        return read_classifier(folder.model if attempt.is_done(Step.HEAD) else folder.tuned, device)
    settings, parent, review = attempt.plan.settings, attempt.read_parent(), Review(attempt.state, folder)
    classifier = attempt.new_classifier(parent.classifier.encoder, parent.classifier.spec.tunings + 1)
    if settings.self_trains:
        attempt.encode(parent)
        classifier.set_patch_classifier(probe_as_classifier(attempt, parent))
    patches = tuning_set(review.patches, attempt.roster, by_slide=classifier.patch_classifier is None)
    epochs, taught = _tune_on(attempt, classifier, patches)
    write_model(folder.tuned, classifier.spec, classifier.weights())
    key = features_key(classifier.encoder, settings.patches)
    write_json(folder.tuning, _tuning_record(key, epochs, taught, review))
    attempt.note(Step.TUNE)
    return read_classifier(folder.tuned, device)  # As a resumed round would have it, with nothing frozen.


def _tune_on(
    attempt: Attempt, classifier: Classifier, patches: pd.DataFrame
) -> tuple[list[Epoch], pd.DataFrame]:
    """Also returns the training patches that could be read."""
    folder, settings, roster = attempt.folder, attempt.plan.settings, attempt.roster
    folder.scratch.mkdir(exist_ok=True)
    with TemporaryFile(dir=folder.scratch) as file:
        pixels = gather(patches, settings.patches.size, roster, file, attempt.report)
        roster.check_trainable()
        patches = patches[patches["slide"].isin(roster.outcome.results)]
        training, validation = (patches[patches["split"] == split] for split in (Split.TRAIN, Split.VAL))
        check_teachable(training, folder.number)
        if validation.empty:
            raise HcftError(f"{folder.path}: no validation patch is left. Raise selection.base_count.")

        def labelled(part: pd.DataFrame) -> LabelledPatches:
            slides, _ = part["slide"].factorize()
            return LabelledPatches(pixels, part.index.to_numpy(), part["label"].to_numpy(np.int64), slides)

        context = attempt.training_context(Purpose.TUNING, settings.tuning, patches.to_csv(index=False))
        return tune_encoder(classifier, labelled(training), labelled(validation), settings, context), training


def _tuning_record(encoder_key: str, epochs: list[Epoch], taught: pd.DataFrame, review: Review) -> Training:
    labels = review.task.patch_labels
    counts = {name: int((taught["label"] == number).sum()) for number, name in enumerate(labels)}
    return Training(encoder_key=encoder_key, epochs=epochs, patches=counts, verdicts=review.teaching)


def train_head(attempt: Attempt, classifier: Classifier) -> RoundModel:
    """Encode the slides with the classifier's encoder, and fit a new head to their labels."""
    folder, roster = attempt.folder, attempt.roster
    if attempt.is_done(Step.HEAD):
        model = RoundModel.read(attempt.state, folder, attempt.machines)
        attempt.encode(model)
        return model
    # The head's settings may have changed since the encoder was tuned.
    tuned, classifier = classifier, attempt.new_classifier(classifier.encoder, classifier.spec.tunings)
    classifier.patch_classifier = tuned.patch_classifier
    model, settings = attempt.model(classifier), attempt.plan.settings.head
    attempt.encode(model)
    training, validation = model.bags(roster.slides(Split.TRAIN)), model.bags(roster.slides(Split.VAL))
    sample = model.sample(roster.slides(Split.TRAIN))
    classifier.note_typical(sample)
    folder.write_projection(projection := Projection.fitted(sample))
    classifier.familiarity.fit(
        sample, projection, (model.sample([each]) for each in roster.slides(Split.VAL))
    )
    context = attempt.training_context(Purpose.HEAD, settings, model.encoder_key)
    fit = fit_head(classifier.head, training, validation, settings, context)
    if fit.diagnostics:
        write_arrays(folder.cdne, labels=np.array([bag.label for bag in validation]), **fit.diagnostics)
    attempt.write_model(classifier)
    write_json(folder.head, Training(encoder_key=model.encoder_key, epochs=fit.epochs))
    attempt.note(Step.HEAD)
    return model
