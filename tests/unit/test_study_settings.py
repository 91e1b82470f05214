import pytest

from napari_hcft import HcftError, Settings
from napari_hcft.study_settings import RECIPES
from napari_hcft.training.tuning import schedule_of

DEFAULT = Settings(task={"classes": ["normal", "tumor"]}, **RECIPES["default"])


def test_each_rival_runs_as_published_in_a_default_study():
    wsi_ft, bcl = (DEFAULT.changed({"selection": {"method": method}}) for method in ("wsi-ft", "bcl"))
    config = schedule_of(wsi_ft).config
    assert (config.max_epochs, config.learning_rate, wsi_ft.selection.quota(10_000, 0)) == (30, 1e-5, 512)
    config = schedule_of(bcl).config
    assert (config.max_epochs, config.learning_rate, config.batch_size, config.patience) == (
        200,
        5e-5,
        128,
        10,
    )
    assert (schedule_of(bcl).last_stages, bcl.selection.quota(10_000, 1)) == (0, 20)


def test_what_the_user_has_set_for_tuning_holds_for_every_method():
    capped = DEFAULT.changed({"tuning": {"max_epochs": 3}}).changed({"selection": {"method": "wsi-ft"}})
    assert schedule_of(capped).config.max_epochs == 3


def test_another_recipe_brings_all_of_its_own_values():
    paper = DEFAULT.changed({"recipe": "paper"})
    assert paper == Settings(task=DEFAULT.task)
    assert (paper.selection.base_count, paper.selection.cleaning, paper.rounds) == (10, True, 4)
    assert paper.changed({"recipe": "default"}) == DEFAULT


def test_another_methods_setting_is_named_and_ignored(caplog):
    bcl = DEFAULT.changed({"selection": {"method": "bcl", "owner_share": 0.7}})
    assert dict(bcl.selection) == {"method": "bcl", "base_count": 10}
    assert "selection.owner_share" in caplog.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"selection": {"probe": False}}, "no setting 'probe'"),
        ({"selection": {"method": "bcl2"}}, r"selection\.method: is 'bcl2'"),
        ({"selection": {"clusters": -1}}, r"selection\.clusters: is -1"),
        ({"selection": 5}, "selection"),
        ({"recipe": "ours"}, "recipe: is 'ours'"),
    ],
)
def test_a_mistake_is_named(changes, cause):
    with pytest.raises(HcftError, match=cause):
        DEFAULT.changed(changes)
