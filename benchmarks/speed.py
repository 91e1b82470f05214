"""Time everything that a user waits for, beside the peers, in one run. For Linux; about 15 minutes.

    python -m venv peers
    peers/bin/pip install lazyslide timm torchmil napari-wsi "napari[pyqt6]" fastslide openslide-bin
    xvfb-run -s "-screen 0 1440x900x24" python benchmarks/speed.py --peers peers/bin/python

Each timing has a process of its own. Name sections to run only those.
"""

import argparse
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from make_slide import write_slide
from ours import write_bag
from peers import square_grid
from processes import HCFT, Run, call, measure

from napari_hcft.slides.grid import Grid

OURS = sys.executable


@dataclass(frozen=True)
class Bench:
    scratch: Path
    peers: Path
    source: Path | None

    def slide(self, width: int, height: int, **options: float) -> Path:
        path = self.scratch / ("-".join(map(str, (width, height, *options.values()))) + ".svs")
        if not path.exists():
            write_slide(path, width, height, source=self.source, **options)
        return path


def show(task: str, ours: float, unit: str, peers: dict[str, float], note: str = "") -> None:
    """A row of a Markdown table. Rates are better when higher, and times when lower."""
    ratios = [
        f"{name} {value:.4g} ({ours / value if '/' in unit else value / ours:.1f}x)"
        for name, value in peers.items()
    ]
    print(f"| {task} | {ours:.4g} {unit} | {', '.join(ratios)} | {note} |", flush=True)


def extraction(bench: Bench) -> None:
    def ours(precision: str, slide: Path) -> tuple[int, Run]:
        out = bench.scratch / "features"
        run = measure([*HCFT, "extract", slide, "--out", out, "--precision", precision])
        with h5py.File(out / f"{slide.stem}.h5") as file:
            count = len(file["coords"])
        shutil.rmtree(out)
        return count, run

    def lazyslide(slide: Path) -> tuple[int, Run]:
        run = call(bench.peers, "peers.lazyslide_extract", slide)
        return run.result, run

    def rates(results: list[tuple[int, Run]]) -> list[float]:
        (few, short), (many, long) = results
        return [few / short.seconds, many / long.seconds, (many - few) / (long.seconds - short.seconds)]

    warm_up, *slides = (bench.slide(*size) for size in ((2048, 2048), (8192, 6144), (20_480, 15_360)))
    ours("auto", warm_up), lazyslide(warm_up)  # Downloads weights, and fills the disk cache.
    theirs = list(map(lazyslide, slides))
    plain = call(bench.peers, "peers.plain_extract", slides[1], square_grid(16, 256), 256, 1, "cpu").result
    for precision in ("auto", "float32", "int8"):
        results = [ours(precision, slide) for slide in slides]
        titles = [*(f"{count} patches, start to exit" for count, _ in results), "steady"]
        memory = f"{results[1][1].gigabytes:.2f} GB against {theirs[1][1].gigabytes:.2f}"
        for title, own, other in zip(titles, rates(results), rates(theirs), strict=True):
            steady = title == "steady"
            peers = {"LazySlide": other} | ({"baseline": plain} if steady else {})
            show(f"Extraction, {precision}, {title}", own, "patches/s", peers, memory * steady)


def reading(bench: Bench) -> None:
    for power, mpp, across in (("20x", 0.5, 32), ("40x", 0.25, 24)):
        for tile in (240, 256, 512):
            job = (bench.slide(12_288, 12_288, tile=tile, mpp=mpp, cover=1), across, int(128 / mpp))
            peers = {
                name: call(bench.peers, "peers.read", name, *job, threads=1).result
                for name in ("OpenSlide", "fastslide")
            }
            own = call(OURS, "ours.read", *job, threads=1).result
            both = call(OURS, "ours.read", *job, 2, threads=2).result
            show(
                f"Reading at {power}, tiles of {tile}", own, "patches/s", peers, f"{both:.0f}/s on two cores"
            )


def tuning(bench: Bench) -> None:
    plain = {"torchvision": call(bench.peers, "peers.plain_tune", 128, "cpu").result}
    for recipe in ("paper", "default"):
        show(
            f"Fine-tuning, {recipe} recipe",
            call(OURS, "ours.tune", 256, "cpu", recipe).result,
            "patches/s",
            plain,
        )


def head(bench: Bench) -> None:
    folder = bench.scratch / "bags"
    for seed in range(16):
        write_bag(folder / f"{seed}.h5", Grid(np.array(square_grid(100, 256)), 256, 256, 0.5), seed)
    peers = {"torchmil": 1000 * call(bench.peers, "peers.torchmil_epoch", folder).result}
    show("A head's step on 10,000 x 1,024", 1000 * call(OURS, "ours.head_epoch", folder).result, "ms", peers)


def selection(bench: Bench) -> None:
    folder = bench.scratch / "cohort"
    patches = call(
        OURS, "ours.stored_cohort", bench.slide(51_200, 51_200, cover=0.25), folder, 400, 40
    ).result
    for task, command in (
        (f"Selection over {patches:,} stored patches", ["run", folder / "study", "--review"]),
        ("A quick round on them", ["run", folder / "study", "--quick"]),
        ("`hcft status` of those 400 slides", ["status", folder / "study"]),
        ("`hcft --help`", ["--help"]),
    ):
        run = measure([*HCFT, *command])
        show(task, run.seconds, "s", {}, f"{run.gigabytes:.2f} GB")


def tissue(bench: Bench) -> None:
    small, large, warm_up = (
        bench.slide(*size) for size in ((20_480, 15_360), (100_000, 80_000), (2048, 2048))
    )
    own, other = (
        call(OURS, "ours.tissue", small, warm_up),
        call(bench.peers, "peers.lazyslide_tissue", small, warm_up),
    )
    memory = f"{own.gigabytes:.2f} GB against {other.gigabytes:.2f}"
    show("Tissue and grid, 0.3 gigapixels", own.result, "s", {"LazySlide": other.result}, memory)
    own = call(OURS, "ours.tissue", large, warm_up)  # On this one, LazySlide 0.13 outgrows 24 GB.
    show("Tissue and grid, 8 gigapixels", own.result, "s", {}, f"{own.gigabytes:.2f} GB")


def viewing(bench: Bench) -> None:
    for gigapixels, size in ((0.3, (20_480, 15_360)), (8, (100_000, 80_000))):
        own, other = (
            call(python, "peers.view", bench.slide(*size), plugin).result
            for python, plugin in ((OURS, "napari-hcft"), (bench.peers, "napari-wsi"))
        )
        for task, ours, theirs in zip(("First picture", "A jump"), own, other, strict=True):
            show(f"{task} in napari, {gigapixels} gigapixels", ours, "s", {"napari-wsi": theirs})


SECTIONS = {each.__name__: each for each in (extraction, reading, tuning, head, selection, tissue, viewing)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--peers", type=Path, required=True, help="a Python that has the peers")
    parser.add_argument(
        "--source", type=Path, help="CMU-1-Small-Region.svs, to fill the slides with real tissue"
    )
    args = parser.parse_args()
    print("| Task | Ours | Peers (our lead) | Notes |\n|---|---|---|---|")
    with TemporaryDirectory() as scratch:
        for name in args.sections or SECTIONS:
            SECTIONS[name](Bench(Path(scratch), args.peers.absolute(), args.source))
