"""Feature files in the layouts of CLAM, TRIDENT and STAMP. All give a patch's top-left corner as (x, y)."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np

from napari_hcft.errors import HcftError, SlideError
from napari_hcft.exchange.feature_scale import read_scale
from napari_hcft.metrics.scores import Floats
from napari_hcft.settings import PatchSettings
from napari_hcft.slides.grid import MAX_PATCHES, Grid
from napari_hcft.slides.opening import slide_id
from napari_hcft.store.bags import creating_hdf5, open_hdf5

Layout = Literal["clam", "trident", "stamp"]

MAX_WIDTH = 16_384
UNNAMED = "unnamed"


@dataclass(frozen=True)
class FeatureFile:
    grid: Grid
    encoder: str
    """CLAM's files do not say."""
    width: int | None
    """None for a `.pt` file, which only torch can open."""
    microns: float | None
    """The side of a patch, if it is known."""
    slide_width: float | None
    """In level-0 pixels, if the files say."""


def find_features(folder: Path) -> list[Path]:
    """Feature files in a folder and below it. CLAM writes each slide twice, and once without features."""
    if not folder.is_dir():
        raise HcftError(f"{folder}: no such folder.")
    # TRIDENT may also have written one vector for each slide.
    full = [
        path
        for path in sorted(folder.rglob("[!.]*.h5"))
        if path.parent.name != "patches" and not path.parent.name.startswith("slide_features_")
    ]
    names = {path.stem for path in full}
    return full + [path for path in sorted(folder.rglob("[!.]*.pt")) if path.stem not in names]


def feature_id(name: str) -> str:
    return slide_id(name.removesuffix(".h5").removesuffix(".pt"))


def describe_features(path: Path, slide_mpp: float | None, usual: PatchSettings) -> FeatureFile:
    """With no `slide_mpp`, and none in the file, patches are taken to have the `usual` pixel size."""
    notes: dict[str, Any] = {}
    if companion := _companion(path):
        with _opened(companion) as file:
            coords, notes = _coords(path, file), dict(file["coords"].attrs)
    encoder, width, from_stamp = UNNAMED, None, False
    if path.suffix != ".pt":
        with _opened(path) as file:
            features, coords = _features(path, file), _coords(path, file)
            notes |= {**file.attrs, **file["coords"].attrs, **features.attrs}
            encoder = str(notes.get("encoder", notes.get("extractor", UNNAMED)))
            width, from_stamp = features.shape[1], features.name == "/feats"
            if len(features) != len(coords):
                raise SlideError(path, f"has {len(features)} rows of features but {len(coords)} of coords.")
    try:
        scale = read_scale(coords, notes, slide_mpp, usual, from_stamp=from_stamp)
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise SlideError(path, f"its patches' places or size make no sense ({error}).") from error
    return FeatureFile(scale.grid, encoder, width, scale.microns, scale.slide_width)


def _companion(path: Path) -> Path | None:
    """The file of the patches' places and size, which CLAM and TRIDENT keep beside the features."""
    output = path.parent.parent
    candidates = [output / "patches" / f"{path.stem}.h5", output / "patches" / f"{path.stem}_patches.h5"]
    if path.suffix == ".pt":
        candidates.append(output / "h5_files" / f"{path.stem}.h5")
    found = next((candidate for candidate in candidates if candidate.exists()), None)
    if path.suffix == ".pt" and not found:
        raise SlideError(path, f"holds no coordinates, and {candidates[0]} is missing.")
    return found


def read_foreign_features(path: Path) -> Floats:
    with _opened(path) as file:
        return _features(path, file).astype(np.float32)[()]


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    try:
        with open_hdf5(path) as file:
            yield file
    except OSError as error:
        raise SlideError(path, f"is not a readable HDF5 file ({error}).") from error


def _table(path: Path, file: h5py.File, name: str) -> h5py.Dataset:
    """A stranger's file could point at other files, or claim more than memory holds."""
    table = file[name] if isinstance(file.get(name, getlink=True), h5py.HardLink) else None
    if not isinstance(table, h5py.Dataset) or table.is_virtual or table.external:
        raise SlideError(path, f"holds no '{name}' of its own.")
    if (
        table.ndim != 2
        or table.dtype.kind not in "fiu"
        or len(table) > MAX_PATCHES
        or not 2 <= table.shape[1] <= MAX_WIDTH
    ):
        raise SlideError(
            path, f"its '{name}' is not a table of up to {MAX_PATCHES:,} x {MAX_WIDTH:,} numbers."
        )
    if not len(table):
        raise SlideError(path, "holds no patches.")
    return table


def _features(path: Path, file: h5py.File) -> h5py.Dataset:
    name = next((name for name in ("feats", "patch_embeddings") if file.get(name, getlink=True)), "features")
    return _table(path, file, name)


def _coords(path: Path, file: h5py.File) -> np.ndarray:
    return _table(path, file, "coords")[:, :2].astype(float)


def write_layout(folder: Path, layout: Layout, name: str, grid: Grid, features: Floats, encoder: str) -> None:
    """All but CLAM's `pt_files`, which need torch."""
    if layout == "stamp":
        with creating_hdf5(folder / f"{name}.h5") as file:
            file.update(feats=features.astype(np.float16), coords=grid.coords * grid.slide_mpp)
            file.attrs.update(
                extractor=encoder, unit="um", tile_size_um=grid.span * grid.slide_mpp, tile_size_px=grid.size
            )
    elif layout == "trident":
        with creating_hdf5(folder / f"features_{encoder}" / f"{name}.h5") as file:
            file.create_dataset("features", data=features).attrs.update(encoder=encoder, name=name)
            file.create_dataset("coords", data=grid.coords).attrs.update(
                patch_size=grid.size,
                patch_size_level0=grid.span,
                level0_magnification=round(10 / grid.slide_mpp),
                target_magnification=round(10 / grid.patch_mpp, 1),
                level0_mpp=grid.slide_mpp,
                overlap=0,
                name=name,
            )
    else:
        with creating_hdf5(folder / "h5_files" / f"{name}.h5") as file:
            file.update(features=features, coords=grid.coords)
        with creating_hdf5(folder / "patches" / f"{name}.h5") as file:
            file.create_dataset("coords", data=grid.coords).attrs.update(
                patch_size=grid.span, patch_level=0, name=name
            )
