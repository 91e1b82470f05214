"""Small real slide files and cohorts, with known content."""

import csv
import json
import subprocess
import sys

import numpy as np
import tifffile
from PIL import Image

from napari_hcft import Study

PATCH = 32
PINK, GLASS = (225, 150, 195), (244, 244, 244)
LOOKS = {"normal": PINK, "tumor": (95, 45, 150), "atypical": (170, 110, 60), "mimic": (120, 65, 160)}
QUICK = {
    "rounds": 2,
    "patches": {"mpp": 1, "size": PATCH},
    "head": {"max_epochs": 12},
    "selection": {"base_count": 5},
    "tuning": {"max_epochs": 2, "batch_size": 32},
}


def scene(width=700, height=500, seed=0):
    """A smooth pink-to-purple piece of tissue on glass. It survives JPEG nearly unchanged."""
    coarse = np.random.default_rng(seed).random((height // 25, width // 25), np.float32)
    shade = np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR))[..., None]
    pixels = (shade * PINK + (1 - shade) * LOOKS["tumor"]).astype(np.uint8)
    pixels[: height // 5] = pixels[:, : width // 5] = GLASS
    return pixels


def shrunk(pixels, factor):
    height, width = pixels.shape[0] // factor, pixels.shape[1] // factor
    blocks = pixels[: height * factor, : width * factor].reshape(height, factor, width, factor, -1)
    return blocks.mean((1, 3)).round().astype(pixels.dtype)


def write_tiff(path, pixels, mpp=1.0, factors=(1, 4), tile=(64, 64), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        for factor in factors:
            scale = {"resolution": (1e4 / mpp / factor,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
            level = shrunk(pixels, factor)
            if options.get("planarconfig") == "separate":
                level = np.moveaxis(level, -1, 0)
            defaults = {"photometric": "rgb", "compression": "zlib", "metadata": None}
            file.write(level, tile=tile, subfiletype=int(factor > 1), **defaults | scale | options)
    return path


def write_svs(path, pixels, mpp="0.5", **options):
    """Laid out as Aperio's scanners do: a thumbnail second, and a label picture last."""
    header = f"Aperio Image Library v12.0.0\n{pixels.shape[1]}x{pixels.shape[0]}"
    options = {"compression": "jpeg", "compressionargs": {"level": 95}, "metadata": None} | options
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, tile=(240, 240), description=f"{header}|MPP = {mpp}|Patient = Jane Doe", **options)
        file.write(shrunk(pixels, 8), description=header, metadata=None)
        file.write(shrunk(pixels, 4), tile=(240, 240), description=header, **options)
        label = np.zeros_like(shrunk(pixels, 16))
        file.write(label, description="Aperio Image Library v12.0.0\nlabel", subfiletype=1, metadata=None)
    return path


def asap(*outlines):
    """An ASAP file's text, from (group, points) pairs."""
    shapes = "".join(
        f'<Annotation Type="Polygon" PartOfGroup="{group}"><Coordinates>'
        + "".join(f'<Coordinate Order="{i}" X="{x}" Y="{y}"/>' for i, (x, y) in enumerate(points))
        + "</Coordinates></Annotation>"
        for group, points in outlines
    )
    return f"<ASAP_Annotations><Annotations>{shapes}</Annotations></ASAP_Annotations>"


def square(x, y, side):
    return [(x, y), (x + side, y), (x + side, y + side), (x, y + side)]


def make_cohort(folder, classes=("normal", "tumor"), scars=False, seed=0):
    """Per class, four training, two validation and two test slides of 6 x 6 patches.

    A slide's lesion is 3 x 3 patches. Every slide has two patches that mimic tumour.
    With `scars`, lesion slides also have four brown patches, which slide labels cannot tell from the lesion.
    """
    rng, rows = np.random.default_rng(seed), []
    (folder / "annotations").mkdir(parents=True)
    for index, split in enumerate(["train"] * 4 + ["val"] * 2 + ["test"] * 2):
        for label in classes:
            name, cells = f"{label}_{index}", np.full((8, 8, 3), GLASS, float)
            cells[1:7, 1:7], cells[6, 5:7] = PINK, LOOKS["mimic"]
            row, column = rng.integers(1, 4, 2)
            cells[row : row + 3, column : column + 3] = LOOKS[label]
            if scars and label != "normal":
                cells[6, 1:5] = LOOKS["atypical"]
            pixels = cells.repeat(PATCH, 0).repeat(PATCH, 1)
            pixels[PATCH:-PATCH, PATCH:-PATCH] += rng.normal(0, 6, (6 * PATCH, 6 * PATCH, 1))
            write_tiff(folder / "slides" / f"{name}.tif", pixels.clip(0, 255).astype(np.uint8))
            if label != "normal":
                outline = square(column * PATCH, row * PATCH, 3 * PATCH)
                (folder / "annotations" / f"{name}.xml").write_text(asap((label, outline)))
            rows.append({"slide_id": name, "patient_id": f"p_{name}", "label": label, "split": split})
    write_rows(folder / "labels.csv", rows)
    return folder


def corrupt(path, tiles, page=0):
    with tifffile.TiffFile(path) as file:
        offsets = file.pages[page].dataoffsets
    with path.open("rb+") as file:
        for tile in tiles:
            file.seek(offsets[tile])
            file.write(b"not a tile at all")


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, list(rows[0]))
        table.writeheader()
        table.writerows(rows)


def edit_rows(path, **changes):
    """Change rows of a table, given as slide_id={column: value}."""
    write_rows(path, [row | changes.get(row["slide_id"], {}) for row in read_rows(path)])


def write_random_weights(path):
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    network = timm.create_model("resnet18", zero_init_last=False)
    # Batch norm learns the scale of tissue-like input, as a trained network's has.
    patches = torch.tensor([*LOOKS.values(), GLASS] * 8).view(-1, 3, 1, 1) / 255
    with torch.no_grad():
        for _ in range(30):
            network((patches + 0.03 * torch.randn(40, 1, PATCH, PATCH) - 0.45) / 0.225)
    save_file(network.state_dict(), path)
    return path


def make_study(path, cohort, weights, settings=None, **options):
    settings = QUICK | {"encoder": {"name": "resnet18", "weights": weights}} | (settings or {})
    options = {"labels": cohort / "labels.csv", "annotations": cohort / "annotations"} | options
    return Study.create(path, slides=cohort / "slides", settings=settings, **options)


def write_tiny_encoder(folder):
    """A timm model of a few thousand random weights, for tests that do not care what is learnt."""
    import timm
    import torch
    from safetensors.torch import save_file

    arguments = {"channels": [8, 8, 8, 8], "layers": [1, 1, 1, 1]}
    inputs = {"mean": [0.5] * 3, "std": [0.25] * 3}
    folder.mkdir()
    config = {"architecture": "resnet18", "model_args": arguments, "pretrained_cfg": inputs}
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    network = timm.create_model("resnet18", num_classes=0, zero_init_last=False, **arguments)
    save_file(network.state_dict(), folder / "model.safetensors")
    return folder


def make_tiny_study(path, cohort, encoder, settings=None, **options):
    """A study whose rounds take a fraction of a second."""
    tiny = {
        "rounds": 1,
        "encoder": {"name": str(encoder)},
        "head": {"name": "abmil-bcl", "max_epochs": 2},
        "selection": {"base_count": 3, "clusters": 3},
        "tuning": {"max_epochs": 1},
    }
    return make_study(path, cohort, None, tiny | (settings or {}), **options)


def hcft(*arguments, **options):
    command = [sys.executable, "-m", "napari_hcft.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
