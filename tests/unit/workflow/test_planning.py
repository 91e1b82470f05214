from types import SimpleNamespace

import pytest

from napari_hcft import HcftError, Settings
from napari_hcft.workflow.rounds.planning import Goal, goal_to_update, plan_run

SETTINGS = Settings(task={"classes": ["normal", "tumor"]}, rounds=2)
KINDS = {"0": "frozen", "F": "full", "Q": "quick"}


def status(rounds, *, unfinished=False, begun_as=None, new_verdicts=0, outdated=(), damaged=()):
    """`rounds` has a letter for each finished round."""
    made = [
        SimpleNamespace(
            round=number,
            record=SimpleNamespace(quick=letter == "Q", plan=SimpleNamespace(kind=KINDS[letter])),
            outdated=["why"] if number in outdated else [],
            damaged=number in damaged,
        )
        for number, letter in enumerate(rounds)
    ]
    following = len(rounds) if unfinished or begun_as else None
    return SimpleNamespace(
        rounds=made, unfinished_round=following, unfinished_kind=begun_as, new_verdicts=new_verdicts
    )


@pytest.mark.parametrize(
    ("now", "goal", "planned"),
    [
        (status(""), Goal(), {0: "frozen", 1: "full", 2: "full"}),
        (status(""), Goal(quick=True), {0: "frozen", 1: "quick"}),
        (status("0FF"), Goal(), {}),
        (status("0FF", unfinished=True), Goal(), {3: "full"}),
        (status("0QQF"), Goal(), {4: "full"}),
        (status("0F", begun_as="quick"), Goal(), {2: "quick", 3: "full"}),
        (status("0F", unfinished=True), Goal(quick=True), {2: "quick"}),
        (status("0FQ"), Goal(quick=True), {}),
        (status("0FQ", new_verdicts=1), Goal(quick=True), {3: "quick"}),
        (status("0FQ", outdated=[2]), Goal(quick=True), {3: "quick"}),
        (status("0FQ"), Goal(quick=True, redo_from=2), {2: "quick"}),
        (status("0QF"), Goal(redo_from=1), {1: "full", 2: "full"}),
        (status("0F", begun_as="full"), Goal(quick=True, redo_from=2), {2: "quick"}),
        (status("0QFF", damaged=[1]), Goal(), {1: "quick"}),
    ],
)
def test_what_comes_next(now, goal, planned):
    assert {each.number: each.kind for each in plan_run(now, SETTINGS, goal)} == planned


def test_imported_features_have_only_quick_rounds():
    settings = SETTINGS.changed({"encoder": {"imported_width": 8}})
    assert [each.kind for each in plan_run(status("0Q"), settings, Goal())] == ["quick"]


@pytest.mark.parametrize(
    ("now", "goal", "cause"),
    [
        (status("0"), Goal(-1), "no round -1"),
        (status("0F"), Goal(1, redo_from=2), "Cannot redo"),
        (status("0", begun_as="full"), Goal(quick=True), "round 1 has begun to fine-tune"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_work(now, goal, cause):
    with pytest.raises(HcftError, match=cause):
        plan_run(now, SETTINGS, goal)


def test_updating_makes_as_many_full_rounds_as_it_replaces():
    assert goal_to_update(status("0FQ")) is None
    assert goal_to_update(status("0FQF", outdated=[1, 2, 3])) == Goal(2, redo_from=1)
    assert goal_to_update(status("0FQ", outdated=[2])) == Goal(redo_from=2, quick=True)
