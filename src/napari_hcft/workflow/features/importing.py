"""Features that another tool made, standing in for slides and an encoder."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median_low, mode
from typing import Any

import numpy as np
from pydantic import ValidationError

from napari_hcft.errors import SlideError
from napari_hcft.exchange.features import UNNAMED, FeatureFile, describe_features, read_foreign_features
from napari_hcft.metrics.scores import Floats
from napari_hcft.models.feature_pattern import FeaturePattern, majority_pattern
from napari_hcft.settings import PatchSettings
from napari_hcft.slides.grid import Grid

# Nominally equal magnifications differ by up to a third between scanners; the next one is twice as high.
_MAX_SCALE_RATIO = 1.5
_ANOTHER_ENCODER = "its features are unlike the other slides'; another encoder made them."


def imported_grid(
    path: Path, slide_mpp: float | None, patches: PatchSettings, encoder: str, microns: float | None
) -> Grid:
    """The patches of a file that must be from `encoder`, and `microns` wide, as far as either is known."""
    described = describe_features(path, slide_mpp, patches)
    if UNNAMED not in (described.encoder, encoder) and described.encoder != encoder:
        raise SlideError(path, f"holds features from {described.encoder}, where {encoder} is needed.")
    check_magnification(path, described, microns)
    return described.grid


def check_magnification(path: Path, described: FeatureFile, microns: float | None) -> None:
    """Patches are compared in microns, since the tools resize them all to suit the encoder."""
    if (
        microns
        and described.microns
        and not 1 / _MAX_SCALE_RATIO < described.microns / microns < _MAX_SCALE_RATIO
    ):
        raise SlideError(
            path,
            f"holds features of another magnification: its patches are {described.microns:.0f} µm wide, "
            f"and the study's {microns:.0f} µm.",
        )


def common_microns(files: Sequence[FeatureFile]) -> float | None:
    """The side of most files' patches, among those that tell it."""
    sides = np.sort([described.microns for described in files if described.microns])
    if not len(sides):
        return None
    starts = np.searchsorted(sides, sides / _MAX_SCALE_RATIO, "right")
    stops = np.searchsorted(sides, sides * _MAX_SCALE_RATIO)
    best = (stops - starts).argmax()
    return round(float(median_low(sides[starts[best] : stops[best]])), 1)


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


def common_settings(described: Mapping[Path, FeatureFile], usual: PatchSettings) -> dict[str, Any]:
    """What most files agree on. Another encoder's fail later, by name."""
    name, width = mode((each.encoder, each.width) for each in described.values())
    size, mpp = mode((each.grid.size, round(each.grid.patch_mpp, 3)) for each in described.values())
    typical = next(path for path, each in described.items() if (each.encoder, each.width) == (name, width))
    with suppress(ValidationError):  # Some tools' regions are larger than any patch that we would cut.
        usual = PatchSettings(size=size, mpp=mpp)
    return {
        "patches": {"size": usual.size, "mpp": usual.mpp},
        "encoder": {
            "name": name,
            "imported_width": width or read_imported(typical).shape[1],
            "imported_microns": common_microns(list(described.values())),
        },
    }


def check_same_encoder(path: Path, features: Floats, pattern: FeaturePattern) -> None:
    """Not every file names its encoder, and another's features of the same width would pass unnoticed."""
    if pattern.is_foreign(features.mean(axis=0)):
        raise SlideError(path, _ANOTHER_ENCODER)


def from_other_encoders(
    paths: Mapping[str, Path], read: Callable[[str], Floats], pattern: FeaturePattern
) -> dict[str, SlideError]:
    """`check_same_encoder` for many slides. Before a model has a pattern, most of the slides give one."""
    names = list(paths)
    means = [read(name).mean(axis=0) for name in names]
    known = pattern if pattern.mean.any() else majority_pattern(means, lambda index: read(names[index]))
    return {
        name: SlideError(paths[name], _ANOTHER_ENCODER)
        for name, mean in zip(names, means, strict=True)
        if known and known.is_foreign(mean)
    }
