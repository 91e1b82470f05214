"""A model as one safetensors file: weights and a description, and nothing that can run."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from napari_hcft.errors import HcftError
from napari_hcft.files import writing
from napari_hcft.settings import validated
from napari_hcft.specs import SPEC_KEY, ModelSpec
from napari_hcft.store.version import FORMAT, checked_format


def write_model(path: Path, spec: ModelSpec, weights: dict[str, np.ndarray]) -> None:
    description = json.dumps({"format": FORMAT, **spec.model_dump()})
    with writing(path) as temporary:
        temporary.write_bytes(save(weights, {SPEC_KEY: description}))


def read_spec(path: Path) -> ModelSpec:
    if not path.is_file():
        raise HcftError(f"{path}: no such model file.")
    try:
        with safe_open(path, "numpy") as file:
            description = dict(json.loads((file.metadata() or {})[SPEC_KEY]))
    except (SafetensorError, KeyError, ValueError, TypeError) as error:
        raise HcftError(f"{path}: is not a napari-hcft model file, or is damaged.") from error
    checked_format(description.pop("format", None), path)
    return validated(ModelSpec, description, path)


def is_whole_model(path: Path) -> bool:
    try:
        with safe_open(path, "numpy"):
            return True
    except (SafetensorError, OSError):
        return False


def read_model_weights(path: Path, prefix: str = "") -> Mapping[str, np.ndarray]:
    """Those whose names start with `prefix`, without it."""
    with safe_open(path, "numpy") as file:
        names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
        return {name.removeprefix(prefix): file.get_tensor(name) for name in names}
