"""Check and time the GPU path. It needs no network, no data and no Qt: weights and slides are made here.

    PYTHONPATH=src python benchmarks/gpu.py [--device cuda]

It exits with an error if the device's features differ from the CPU's, or a seed does not repeat.
"""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import ours
import peers
from agreement import cosines
from make_slide import write_slide
from safetensors.torch import save_file

import napari_hcft
from napari_hcft.demo.cohort import write_cohort
from napari_hcft.models.device import Device, choose_device
from napari_hcft.models.extractor import Extractor
from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.progress import silent
from napari_hcft.settings import EncoderSettings, PatchSettings
from napari_hcft.slides.grid import Grid
from napari_hcft.workflow.encoding import FeatureBatch
from napari_hcft.workflow.tiling import tile_slides

CORES = os.cpu_count() or 1


def time_extraction(path: Path, extractor: Extractor) -> None:
    (tiled,) = tile_slides(path, PatchSettings(), None, silent).results.values()
    grid, device = tiled.grid, extractor.device

    def read() -> None:
        with napari_hcft.open_slide(path) as slide:
            for _ in slide.stream_patches(grid.coords, grid.span, grid.size, readers=device.readers):
                pass

    whole = peers.seconds(
        lambda: FeatureBatch(path.parent, "").write(tiled, extractor, lambda share: None), 2
    )
    rates = (
        f"file to features {len(grid) / whole:.0f}/s; reading alone {len(grid) / peers.seconds(read):.0f}/s"
    )
    print(f"{path.stem}, {len(grid)} patches: {rates}", flush=True)
    for workers in sorted({max(1, CORES // 2), CORES}):
        corners = grid.coords[: 1024 * workers].tolist()
        rate = peers.plain_extract(str(path), corners, grid.span, workers, str(device.place))
        print(f"    the baseline with {workers} workers: {rate:.0f}/s", flush=True)


def time_training(folder: Path, place: str, count: int) -> None:
    rates = [f"{recipe} recipe {ours.tune(count, place, recipe):.0f}/s" for recipe in ("default", "paper")]
    plain = peers.plain_tune(count, place, 0 if place == "cpu" else CORES)
    print(f"Fine-tuning: {', '.join(rates)}; a plain torchvision loop {plain:.0f}/s", flush=True)
    for seed in range(8):
        ours.write_bag(
            folder / f"{seed}.h5", Grid(np.array(peers.square_grid(100, 256)), 256, 256, 0.5), seed
        )
    print(f"A head's first step on 10,000 patches: {1000 * ours.head_epoch(str(folder), place):.1f} ms")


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
    extractor, on_cpu = Extractor(encoder, device), device.place.type == "cpu"
    with TemporaryDirectory() as name:
        scratch, side = Path(name), 4096 if on_cpu else 100_000
        weights = scratch / "random.safetensors"
        save_file(encoder.network.state_dict(), weights)
        for title, mpp in (("20x", 0.5), ("40x", 0.25)):
            write_slide(scratch / f"{title}.svs", side, side, mpp=mpp)
            time_extraction(scratch / f"{title}.svs", extractor)
        time_training(scratch / "bags", str(device.place), 32 if on_cpu else 8192)
        corners = [(side // 2 + 100 * step, side // 2) for step in range(16)]
        patches = napari_hcft.open_slide(scratch / "20x.svs").read_patches(corners, 256)
        least = cosines(
            extractor(patches), Extractor(encoder, choose_device("cpu", "float32"))(patches)
        ).min()
        same = repeats(scratch / "cohort", weights, device)
    print(f"Least cosine to the CPU's float32: {least:.5f}. A seed repeats exactly: {same}.")
    sys.exit(not (least >= 0.999 and same))


if __name__ == "__main__":
    main()
