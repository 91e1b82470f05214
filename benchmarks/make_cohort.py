"""Assemble a cohort of pyramidal slides from real labelled patches, with the truth known.

PATCHES holds <split>/<class>/*.jpg for the splits train, val and test. Classes are given
mildest first. A slide is a round piece of tissue made of the first class; a slide of a
later class also holds one lesion of that class, which is tiny (2-6 patches) on half of
them and large (10-40% of the tissue) on the rest. No patch is shared between splits.
Within a split, patches are reused in other orientations once they run out.

Writes OUT/slides/*.tif, OUT/labels.csv (slide_id, patient_id, label, split) and
OUT/annotations/*.xml (ASAP). The annotations are for scoring only, never for training.

    python benchmarks/make_cohort.py PATCHES OUT
"""

import argparse
import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import tifffile

from napari_hcft.models.stains import DAB, EOSIN, HAEMATOXYLIN

GLASS = 243
STAINS = np.array([HAEMATOXYLIN, EOSIN, DAB])


@dataclass
class Slide:
    name: str
    split: str
    label: int
    cells: np.ndarray  # (row, column) of each patch
    classes: np.ndarray  # true class of each patch
    sources: list[tuple[Path, int]]  # file and orientation of each patch


def deal(files: list[Path], rng: np.random.Generator) -> Iterator[tuple[Path, int]]:
    """Every file once in random order, then again in the next of its eight orientations."""
    if not files:
        raise SystemExit("a split has no patches of one class: check PATCHES and --classes")
    lap = 0
    while True:
        yield from ((files[i], lap % 8) for i in rng.permutation(len(files)))
        lap += 1


def nearest(cells: np.ndarray, centre: np.ndarray, count: int) -> np.ndarray:
    return np.argsort(np.linalg.norm(cells - centre, axis=1), kind="stable")[:count]


def plan(patches: Path, classes: list[str], counts: list[int], size: int, seed: int) -> Iterator[Slide]:
    rng = np.random.default_rng(seed)
    for split, count in zip(("train", "val", "test"), counts, strict=True):
        decks = [deal(sorted((patches / split / name).glob("*.jpg")), rng) for name in classes]
        for index in range(count):
            label, tiny = index % len(classes), index // len(classes) % 2
            n = int(size * rng.uniform(2 / 3, 4 / 3))
            side = int(2 * (n / np.pi) ** 0.5) + 6
            grid = np.argwhere(np.ones((side, side)))
            cells = grid[nearest(grid, side / 2 + rng.uniform(-1, 0, 2), n)]
            lesion = int(rng.integers(2, 7) if tiny else n * rng.uniform(0.1, 0.4))
            truth = np.zeros(n, int)
            truth[nearest(cells, cells[rng.integers(n)], lesion)] = label
            name = f"{split}_{rng.integers(16**6):06x}"
            yield Slide(name, split, label, cells, truth, [next(decks[c]) for c in truth])


def read_patch(path: Path, orientation: int) -> np.ndarray:
    pixels = np.rot90(imagecodecs.jpeg8_decode(path.read_bytes()), orientation % 4)
    return pixels[::-1] if orientation >= 4 else pixels


def restained(patch: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    """With each stain's optical density multiplied by its strength."""
    mixing = np.linalg.inv(STAINS) @ np.diag(strengths) @ STAINS
    return (255 * np.exp(np.log(patch.clip(1) / 255) @ mixing)).clip(0, 255).round()


def write_slide(slide: Slide, path: Path, side: int, mpp: float, strengths: np.ndarray | None) -> None:
    pixels = np.full((*(slide.cells.max(0) + 3) * side, 3), GLASS, np.uint8)
    for (y, x), source in zip(slide.cells * side, slide.sources, strict=True):
        patch = read_patch(*source)
        pixels[y : y + side, x : x + side] = patch if strengths is None else restained(patch, strengths)
    with tifffile.TiffWriter(path) as out:
        for level in range(3):
            out.write(
                pixels,
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 92},
                subfiletype=1 if level else 0,
                resolution=(1e4 / mpp / 2**level,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )
            height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
            pixels = pixels.reshape(height, 2, width, 2, 3).mean((1, 3)).astype(np.uint8)


def write_annotation(slide: Slide, path: Path, side: int, group: str) -> None:
    root = ElementTree.Element("ASAP_Annotations")
    shapes = ElementTree.SubElement(root, "Annotations")
    for y, x in slide.cells[slide.classes > 0] * side:
        shape = ElementTree.SubElement(
            shapes, "Annotation", Name=f"{x},{y}", Type="Polygon", PartOfGroup=group
        )
        points = ElementTree.SubElement(shape, "Coordinates")
        for order, (dx, dy) in enumerate([(0, 0), (side, 0), (side, side), (0, side)]):
            ElementTree.SubElement(points, "Coordinate", Order=str(order), X=str(x + dx), Y=str(y + dy))
    ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patches", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--classes", nargs="+", default=["normal", "tumor"])
    parser.add_argument(
        "--slides", nargs=3, type=int, default=[80, 32, 120], metavar=("TRAIN", "VAL", "TEST")
    )
    parser.add_argument("--size", type=int, default=150, help="mean patches in a slide")
    parser.add_argument("--mpp", type=float, default=0.972)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--stain", type=float, default=0, help="how much stains vary by slide, as the sd of their log"
    )
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed + 1)

    for folder in ("slides", "annotations"):
        (args.out / folder).mkdir(parents=True)
    with (args.out / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["slide_id", "patient_id", "label", "split"])
        for slide in plan(args.patches, args.classes, args.slides, args.size, args.seed):
            label, side = args.classes[slide.label], len(read_patch(*slide.sources[0]))
            strengths = rng.lognormal(0, args.stain, 3) if args.stain else None
            write_slide(slide, args.out / "slides" / f"{slide.name}.tif", side, args.mpp, strengths)
            if slide.label:
                write_annotation(slide, args.out / "annotations" / f"{slide.name}.xml", side, label)
            table.writerow([slide.name, f"p_{slide.name}", label, slide.split])


if __name__ == "__main__":
    main()
