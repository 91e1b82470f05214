"""All of a study's settings together, and the recipes that give their starting values."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, Self

from pydantic import Field, SerializeAsAny, ValidationError, ValidationInfo, field_validator, model_validator

from napari_hcft.mining.methods import METHODS, hcft
from napari_hcft.mining.methods.base import MethodSettings
from napari_hcft.settings import (
    EncoderSettings,
    HeadSettings,
    PatchSettings,
    Recipe,
    Section,
    Task,
    TuningSettings,
    merged,
    validated,
)
from napari_hcft.specs import EncoderSpec, ModelSpec

# What each recipe sets, besides its own HC-FT. Whatever is not set is as its authors published it.
RECIPES: dict[Recipe, dict[str, Any]] = {
    "default": {
        "recipe": "default",
        "rounds": 1,
        "prefer_later": True,
        "head": {"centred": True, "averaged": True, "patience": 10},
    },
    "paper": {
        "recipe": "paper",
        "rounds": 4,
        "prefer_later": False,
        "head": {"centred": False, "averaged": False, "patience": None},
    },
}


class Settings(Section):
    """A study's settings, nested as in `study.toml`."""

    recipe: Recipe = "paper"
    """Whose HC-FT selects and fine-tunes: ours (default), or the paper's."""
    seed: int = Field(0, ge=0, lt=2**31)
    """On one machine, the same seed gives the same results."""
    rounds: int = Field(4, ge=0, le=100)
    """How many full rounds `hcft run` makes after round 0, unless told otherwise."""
    prefer_later: bool = False
    """Take the latest round as the best, unless the validation slides show that it is worse."""
    task: Task
    patches: PatchSettings = PatchSettings()
    encoder: EncoderSettings = EncoderSettings()
    head: HeadSettings = HeadSettings()
    selection: SerializeAsAny[MethodSettings] = Field(default={}, validate_default=True)
    tuning: TuningSettings = TuningSettings()

    @field_validator("selection", mode="before")
    @classmethod
    def _of_its_method(cls, given: Any, info: ValidationInfo) -> Any:
        """The recipe and the method choose the class of the selection's settings."""
        if not isinstance(given, Mapping):
            return given
        method = MethodSettings(method=given.get("method", "hcft")).method
        own = METHODS[info.data.get("recipe", "paper"), method].Settings
        of_any = {name for module in METHODS.values() for name in module.Settings.model_fields}
        of_others = sorted(given.keys() & (of_any - own.model_fields.keys()))
        if of_others:
            _warn_once(f"Not used by this recipe's {method}, and ignored: selection.{', '.join(of_others)}.")
        return own.model_validate({name: value for name, value in given.items() if name not in of_others})

    @model_validator(mode="before")
    @classmethod
    def _give_bcl_a_background(cls, values: Any) -> Any:
        with suppress(ValidationError, KeyError, TypeError, ValueError):  # The fields' checks report those.
            task = Task.model_validate(values["task"])
            is_bcl = dict(values.get("selection", {})).get("method") == "bcl"
            return values | {"task": task.model_copy(update={"background": is_bcl and not task.has_normal})}
        return values

    def changed(self, changes: Mapping[str, Any], source: str = "Settings") -> Self:
        """With nested `changes` laid over these. Another recipe or method starts from its own values."""
        values = self.model_dump()
        recipe, selection = changes.get("recipe", self.recipe), changes.get("selection")
        method = selection.get("method") if isinstance(selection, Mapping) else None
        if recipe != self.recipe or method not in (None, self.selection.method):
            values["selection"] = {"method": self.selection.method}
        if recipe != self.recipe:
            values = merged(values, RECIPES.get(recipe, {}))
        return validated(type(self), merged(values, changes), source)

    @property
    def self_trains(self) -> bool:
        """Whether rounds learn as the default recipe's HC-FT does, by a probe and a readout."""
        return isinstance(self.selection, hcft.Settings)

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
            has_readout=round > 0 and self.self_trains,
            quick_rounds=quick_rounds,
        )


@cache
def _warn_once(message: str) -> None:
    """A study's settings are read several times in one command."""
    logging.getLogger(__name__).warning(message)
