"""How many runs a comparison takes, and roughly how long, before it is started."""

import math
from dataclasses import replace

from napari_hcft.study_settings import Settings
from napari_hcft.workflow.results.trials import FROZEN, Question
from napari_hcft.workflow.rounds.forecast import Survey
from napari_hcft.workflow.rounds.planning import Goal, plan_run
from napari_hcft.workflow.status import Status


def count_runs(question: Question) -> int:
    axes = (question.heads, question.encoders, question.methods, question.by, *question.settings.values())
    variants = math.prod(max(1, len(values)) for values in axes)
    return variants * question.seeds * max(1, question.folds) * max(1, question.repeats)


def comparison_seconds(question: Question, survey: Survey, settings: Settings, status: Status) -> float:
    """At the pace of the study's own encoder, head and method, if no finished run can be reused."""
    unstarted = replace(status, rounds=[], unfinished_round=None)
    first, *later = plan_run(unstarted, settings, Goal(question.rounds))
    runs = count_runs(question)
    tuned_runs = runs * (1 - list(question.methods).count(FROZEN) / max(1, len(question.methods)))
    # All the runs of one encoder share its frozen features, and the study may have made its own already.
    encoders = set(question.encoders) or {settings.encoder.name}
    if status.rounds:
        encoders.discard(settings.encoder.name)
    patches = sum(map(sum, survey.patch_counts.values()))
    seconds = len(encoders) * patches * survey.encode_seconds
    seconds += runs * replace(survey, encode_seconds=0).forecast(settings, status, [first]).seconds
    if later:
        seconds += tuned_runs * survey.forecast(settings, status, later).seconds
    return seconds
