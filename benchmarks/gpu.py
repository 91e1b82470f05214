"""Check and time the GPU path. It needs no network, no data and no Qt: weights and slides are made here.

    PYTHONPATH=src python benchmarks/gpu.py [--device cuda]

It exits with an error if the device's features differ from the CPU's, or a seed does not repeat.
"""

import argparse
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from agreement import cosines
from make_slide import write_slide
from safetensors.torch import save_file

import napari_hcft
from napari_hcft.demo.cohort import write_cohort
from napari_hcft.models.device import Device, choose_device
from napari_hcft.models.extractor import Extractor
from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.progress import silent
from napari_hcft.settings import EncoderSettings, Settings, Task
from napari_hcft.training.pace import measure_pace
from napari_hcft.workflow.tiling import tile_slides

SETTINGS = Settings(task=Task(classes=("normal", "tumor")))


def time_slide(path: Path, weights: Path, device: Device) -> None:
    (tiled,) = tile_slides(path, SETTINGS.patches, None, silent).results.values()
    grid, started = tiled.grid, time.perf_counter()
    for _ in napari_hcft.open_slide(path).stream_patches(
        grid.coords, grid.span, grid.size, readers=device.readers
    ):
        pass
    read = time.perf_counter()
    napari_hcft.extract(path, path.parent, weights=weights, device=str(device.place))
    reading, whole = len(grid) / (read - started), len(grid) / (time.perf_counter() - read)
    print(f"{path.stem}: {len(grid)} patches; reading alone {reading:.0f}/s; file to features {whole:.0f}/s")


def repeats(folder: Path, weights: Path, device: Device) -> bool:
    """Whether two runs of a whole round end with the same bytes."""
    write_cohort(folder, silent)
    settings = {
        "patches": {"mpp": 1, "size": 64},
        "encoder": {"weights": weights},
        "head": {"max_epochs": 2},
        "tuning": {"max_epochs": 1},
    }
    models = []
    for name in "ab":
        study = napari_hcft.Study.create(
            folder / name, slides=folder / "slides", labels=folder / "labels.csv", settings=settings
        )
        study.run(1, device=str(device.place))
        models.append(study.round(1).model.read_bytes())
    return models[0] == models[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="auto")
    device = choose_device(parser.parse_args().device)
    print(device)
    encoder = pretrained_encoder(EncoderSettings(name="resnet50-random"))
    pace = measure_pace(SETTINGS, 10_000, device)
    print(f"Encoding {1 / pace.encode_seconds:.0f}/s; fine-tuning {1 / pace.tune_seconds:.0f}/s", end="; ")
    print(f"a head's step on 10,000 patches {pace.head_seconds * 1000:.1f} ms")
    with TemporaryDirectory() as name:
        scratch, side = Path(name), 8192 if device.place.type == "cpu" else 100_000
        weights = scratch / "random.safetensors"
        save_file(encoder.network.state_dict(), weights)
        for title, mpp in (("20x", 0.5), ("40x", 0.25)):
            write_slide(scratch / f"{title}.svs", side, side, mpp=mpp)
            time_slide(scratch / f"{title}.svs", weights, device)
        corners = [(side // 2 + 100 * step, side // 2) for step in range(16)]
        patches = napari_hcft.open_slide(scratch / "20x.svs").read_patches(corners, 256)
        least = cosines(
            *(Extractor(encoder, d)(patches) for d in (device, choose_device("cpu", "float32")))
        ).min()
        same = repeats(scratch / "cohort", weights, device)
    print(f"Least cosine to the CPU's float32: {least:.5f}. A seed repeats exactly: {same}.")
    sys.exit(not (least >= 0.999 and same))


if __name__ == "__main__":
    main()
