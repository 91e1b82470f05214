"""Time the whole GPU path beside the baselines. It needs no network and no Qt, and makes its own slides.

    python benchmarks/gpu.py [--device cuda] [--source CMU-1-Small-Region.svs] [--weights FILE]

Without a source the tissue is synthetic, and without weights they are random. Run `hcft doctor` first:
it checks that the results are right, and times each fast path alone.
"""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import ours
import peers
from make_slide import write_slide
from safetensors.torch import save_file

import napari_hcft
from napari_hcft.models.device import Device, choose_device
from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.progress import Progress, Stage, silent
from napari_hcft.settings import EncoderSettings, PatchSettings
from napari_hcft.slides.grid import Grid
from napari_hcft.store.bags import stored_precision
from napari_hcft.workflow.features.tiling import tile_slides

CORES = os.cpu_count() or 1
SLIDES = 8


def time_extraction(path: Path, weights: Path, device: Device) -> None:
    """A cohort of links to one slide, from the call to the last file. The baseline's start is not timed."""
    (tiled,) = tile_slides(path, PatchSettings(), None, silent).results.values()
    grid, slides, encoding = tiled.grid, path.with_suffix(""), []
    slides.mkdir()
    for index in range(SLIDES):
        os.link(path, slides / f"{index}.svs")

    def note(progress: Progress) -> None:
        if progress.stage == Stage.ENCODE:
            encoding.append(time.perf_counter())

    options = {"weights": weights, "device": str(device.torch_device), "progress": note}
    whole = peers.seconds(lambda: napari_hcft.extract(slides, slides / "features", **options))
    count, precision = SLIDES * len(grid), stored_precision(slides / "features" / "0.h5")
    print(
        f"{path.stem}, {SLIDES} slides of {len(grid)} patches, {precision}: {count / whole:.0f}/s in all, "
        f"{count / (encoding[-1] - encoding[0]):.0f}/s while encoding",
        flush=True,
    )
    for workers in sorted({max(1, CORES // 2), CORES}):
        corners = grid.coords[: 1024 * workers].tolist()
        rate = peers.plain_extract(str(path), corners, grid.span, workers, str(device.torch_device))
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--source", type=Path)
    parser.add_argument("--weights")
    given = parser.parse_args()
    device = choose_device(given.device)
    print(f"{device}; {CORES} cores")
    encoder = pretrained_encoder(EncoderSettings(name="resnet50-random", weights=given.weights))
    on_cpu = device.torch_device.type == "cpu"
    with TemporaryDirectory() as name:
        scratch, side = Path(name), 2048 if on_cpu else 60_000
        weights = scratch / "weights.safetensors"
        save_file(encoder.network.state_dict(), weights)
        for title, factor in (("20x", 1), ("40x", 2)):
            path = scratch / f"{title}.svs"
            write_slide(path, factor * side, factor * side, mpp=0.5 / factor, source=given.source)
            time_extraction(path, weights, device)
        time_training(scratch / "bags", str(device.torch_device), 32 if on_cpu else 16_384)


if __name__ == "__main__":
    main()
