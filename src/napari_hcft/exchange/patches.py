"""Reviewed patches as an image folder with a manifest, or as outlines."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from napari_hcft.exchange.colours import label_colour
from napari_hcft.exchange.geojson import Shape, tile
from napari_hcft.exchange.png import write_png
from napari_hcft.files import file_name, write_csv
from napari_hcft.settings import Task
from napari_hcft.slides import Slide

MANIFEST_COLUMNS = (
    *("file", "slide_id", "patient_id", "split", "slide_label", "x", "y", "size_level0", "size", "mpp"),
    *("label", "set", "source", "verdict", "model_label", "score", "cluster", "round", "reviewer"),
)


def label_names(patches: pd.DataFrame, task: Task) -> list[str]:
    """A patch without a label goes by its set: dropped or unsure."""
    pairs = zip(patches["label"], patches["set"], strict=True)
    return [task.patch_labels[label] if label >= 0 else group for label, group in pairs]


def write_images(out: Path, slide: Slide, patches: pd.DataFrame, task: Task, size: int) -> pd.DataFrame:
    """Write one slide's patches as `<label>/<slide>_<x>_<y>.png`, and return their rows with file and mpp."""
    assert slide.mpp is not None
    places = zip(label_names(patches, task), patches["slide"], patches["x"], patches["y"], strict=True)
    files = [f"{file_name(label)}/{name}_{x}_{y}.png" for label, name, x, y in places]
    corners, intact = patches[["x", "y"]].to_numpy(), np.zeros(len(patches), bool)
    for span, rows in patches.groupby("span").indices.items():
        for block, pixels in slide.stream_patches(corners[rows], int(span), size):
            for row, patch in zip(rows[block], pixels, strict=True):
                intact[row] = not slide.is_damaged_at(corners[row], int(span), size)
                if intact[row]:
                    (out / files[row]).parent.mkdir(exist_ok=True)
                    write_png(out / files[row], patch)
    if lost := int((~intact).sum()):
        logging.getLogger(__name__).warning(
            "%s: left out %d patch(es) on unreadable tiles.", slide.path, lost
        )
    return patches.assign(file=files, mpp=slide.mpp * patches["span"] / size)[intact]


def write_manifest(path: Path, written: pd.DataFrame, task: Task, size: int, round: int) -> None:
    def rows() -> Iterator[tuple[object, ...]]:
        for p, label in zip(written.itertuples(), label_names(written, task), strict=True):
            yield (
                *(p.file, p.slide, p.patient, p.split, task.classes[p.slide_class], p.x, p.y, p.span, size),
                *(f"{p.mpp:.4f}", label, p.set, p.source, p.verdict),
                task.patch_labels[p.model_label] if p.model_label >= 0 else "",
                "" if pd.isna(p.score) else f"{p.score:.4f}",
                p.second_cluster + 1 if p.second_cluster >= 0 else "",
                round,
                p.reviewer,
            )

    write_csv(path, MANIFEST_COLUMNS, rows())


def patch_shapes(patches: pd.DataFrame, task: Task) -> Iterator[Shape]:
    for p, name in zip(patches.itertuples(), label_names(patches, task), strict=True):
        measurements = {"score": p.score, "reviewed": p.source != "model"}
        measurements |= {"cluster": p.second_cluster + 1} if p.second_cluster >= 0 else {}
        yield tile(p.x, p.y, p.span, name, label_colour(task, p.label), measurements)
