"""Features that another tool made, standing in for slides and an encoder."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
from pydantic import ValidationError

from napari_hcft.errors import SlideError
from napari_hcft.exchange.features import UNNAMED, describe_features, read_foreign_features
from napari_hcft.metrics.scores import Floats
from napari_hcft.settings import PatchSettings
from napari_hcft.slides.grid import Grid

# Two encoders' features are unrelated column by column, and one encoder's have a typical pattern.
_MIN_CORRELATION = 0.3
_MIN_WIDTH_TO_COMPARE = 128


def imported_grid(path: Path, slide_mpp: float | None, patches: PatchSettings, encoder: str) -> Grid:
    described = describe_features(path, slide_mpp, patches)
    if UNNAMED not in (described.encoder, encoder) and described.encoder != encoder:
        raise SlideError(path, f"holds features from {described.encoder}, where {encoder} is needed.")
    return described.grid


def read_imported(path: Path, rows: int | None = None, width: int | None = None) -> Floats:
    if path.suffix == ".pt":
        from napari_hcft.models.tensor_files import read_tensor

        features = read_tensor(path)
    else:
        features = read_foreign_features(path)
    if features.ndim != 2 or (rows and features.shape != (rows, width)):
        raise SlideError(
            path, f"holds {' x '.join(map(str, features.shape))} features, where {rows} x {width} are needed."
        )
    if not np.isfinite(features).all():
        raise SlideError(path, "holds features that are not numbers, perhaps from an overflow of float16.")
    return features


def common_settings(files: Mapping[Path, float | None], usual: PatchSettings) -> dict[str, Any]:
    """What most files, given with their slides' mpp, agree on. Another encoder's fail later, by name."""
    described = {path: describe_features(path, slide_mpp, usual) for path, slide_mpp in files.items()}
    name, width = mode((each.encoder, each.width) for each in described.values())
    size, mpp = mode((each.grid.size, round(each.grid.patch_mpp, 3)) for each in described.values())
    typical = next(path for path, each in described.items() if (each.encoder, each.width) == (name, width))
    with suppress(ValidationError):  # Some tools' regions are larger than any patch that we would cut.
        usual = PatchSettings(size=size, mpp=mpp)
    return {
        "patches": {"size": usual.size, "mpp": usual.mpp},
        "encoder": {"name": name, "imported_width": width or read_imported(typical).shape[1]},
    }


def check_kinship(path: Path, mean: Floats, typical: Floats) -> None:
    """Not every file names its encoder, and another's features of the same width would pass unnoticed."""
    if len(typical) >= _MIN_WIDTH_TO_COMPARE and not np.corrcoef(mean, typical)[0, 1] >= _MIN_CORRELATION:
        raise SlideError(path, "its features are unlike the other slides'; another encoder made them.")
