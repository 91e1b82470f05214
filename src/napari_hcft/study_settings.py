"""All of a study's settings together, and the recipes that give their starting values."""

from contextlib import suppress
from typing import Any

from pydantic import Field, ValidationError, model_validator

from napari_hcft.settings import (
    EncoderSettings,
    HeadSettings,
    PatchSettings,
    Recipe,
    Section,
    SelectionSettings,
    Task,
    TuningSettings,
)
from napari_hcft.specs import EncoderSpec, ModelSpec


class Settings(Section):
    seed: int = Field(0, ge=0, lt=2**31)
    """On one machine, the same seed gives the same results."""
    rounds: int = Field(4, ge=0, le=100)
    """How many full rounds `hcft run` makes after round 0, unless told otherwise."""
    prefer_later: bool = False
    """Take the latest round as the best, unless its validation AUC is a standard error under the highest."""
    task: Task
    patches: PatchSettings = PatchSettings()
    encoder: EncoderSettings = EncoderSettings()
    head: HeadSettings = HeadSettings()
    selection: SelectionSettings = SelectionSettings()
    tuning: TuningSettings = TuningSettings()

    @model_validator(mode="before")
    @classmethod
    def _give_bcl_a_background(cls, values: Any) -> Any:
        with suppress(ValidationError, KeyError, TypeError):  # The fields' own checks report those.
            task, method = (
                Task.model_validate(values["task"]),
                dict(values.get("selection", {})).get("method"),
            )
            return values | {
                "task": task.model_copy(update={"background": method == "bcl" and not task.has_normal})
            }
        return values

    def model_spec(self, encoder: EncoderSpec, round: int, quick_rounds: int = 0) -> ModelSpec:
        """How a model that is trained with these settings describes itself."""
        return ModelSpec(
            task=self.task,
            patches=self.patches,
            encoder=encoder,
            head=self.head.network,
            round=round,
            centred=self.head.centred,
            has_patch_classifier=round > 0 and self.selection.method != "wsi-ft",
            quick_rounds=quick_rounds,
        )


# What each recipe sets. Whatever is not set is as its authors published it.
RECIPES: dict[Recipe, dict[str, Any]] = {
    "default": {
        "rounds": 2,
        "prefer_later": True,
        "head": {"centred": True, "averaged": True, "patience": 10},
        "selection": {
            "base_count": 20,
            "clusters": 20,
            "cleaning": False,
            "probe": True,
            "purity": 0.92,
            "ordinary": True,
        },
        "tuning": {
            "max_epochs": 5,
            "one_cycle": True,
            "balanced": True,
            "stain_jitter": True,
            "warm_start": True,
            "last_stages": 2,
        },
    },
    "paper": {},
}
