"""The three kinds of round, each a short sequence of stages. This module loads torch."""

from collections.abc import Callable

from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.store.rounds import RoundKind
from napari_hcft.workflow.rounds import stages
from napari_hcft.workflow.rounds.attempt import Attempt
from napari_hcft.workflow.rounds.probing import fit_readout


def frozen_round(attempt: Attempt) -> None:
    classifier = attempt.new_classifier(pretrained_encoder(attempt.plan.settings.encoder), tunings=0)
    model = stages.train_head(attempt, classifier)
    model.score(attempt.roster.slides(), attempt.report)


def quick_round(attempt: Attempt) -> None:
    """Cut short, it learns again, since that is cheap and there may be new verdicts."""
    parent = attempt.read_parent()
    model = stages.refit_patch_classifier(attempt, parent)
    fit_readout(attempt, model)
    model.score(attempt.roster.slides(), attempt.report, same_head=parent)


def full_round(attempt: Attempt) -> None:
    classifier = stages.fine_tune(attempt)
    model = stages.train_head(attempt, classifier)
    fit_readout(attempt, model)
    model.score(attempt.roster.slides(), attempt.report)


SEQUENCES: dict[RoundKind, Callable[[Attempt], None]] = {
    RoundKind.FROZEN: frozen_round,
    RoundKind.QUICK: quick_round,
    RoundKind.FULL: full_round,
}


def make_round(attempt: Attempt, *, stop_for_review: bool) -> bool:
    """Returns whether the round is finished, rather than waiting for a review."""
    if attempt.plan.parent is not None and stages.choose_patches(attempt) and stop_for_review:
        return False
    attempt.note(learning=True)
    SEQUENCES[attempt.plan.kind](attempt)
    attempt.finish()
    return True
