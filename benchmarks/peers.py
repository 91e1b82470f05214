"""The other side of each timing. Nothing here imports napari-hcft, and each imports only what it needs."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Corners = list[list[int]]
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The least of some tries."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def square_grid(across: int, span: int) -> Corners:
    return [[x * span, y * span] for y in range(across) for x in range(across)]


def lazyslide_tiles(path: str) -> Any:
    import lazyslide
    import wsidata

    slide = wsidata.open_wsi(path)
    lazyslide.pp.find_tissues(slide)
    lazyslide.pp.tile_tissues(slide, 256, mpp=0.5)
    return slide


def lazyslide_tissue(path: str, warm_up: str) -> float:
    lazyslide_tiles(warm_up)
    return seconds(lambda: lazyslide_tiles(path))


def lazyslide_extract(path: str) -> int:
    import lazyslide

    slide = lazyslide_tiles(path)
    lazyslide.tl.feature_extraction(slide, "resnet50")
    return len(slide["tiles"])


class _Regions:
    def __init__(self, path: str, corners: Corners, span: int) -> None:
        from torchvision import transforms

        self.path, self.corners, self.span, self.slide = path, corners, span, None
        self.prepare = transforms.Compose(
            [transforms.Resize(224), transforms.ToTensor(), transforms.Normalize(**_IMAGENET)]
        )

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, index: int) -> Any:
        import openslide

        self.slide = self.slide or openslide.OpenSlide(self.path)
        return self.prepare(self.slide.read_region(self.corners[index], 0, (self.span,) * 2).convert("RGB"))


def _three_stages(outputs: int | None = None) -> Any:
    import torch
    import torchvision

    network = torchvision.models.resnet50()
    network.layer4 = torch.nn.Identity()
    network.fc = torch.nn.Linear(1024, outputs) if outputs else torch.nn.Identity()
    return network


def plain_extract(path: str, corners: Corners, span: int, workers: int, device: str) -> float:
    """Patches a second, as CLAM and TRIDENT work: an OpenSlide read and a PIL resize each, in float32."""
    import torch

    network = _three_stages().eval().to(device)
    loader = torch.utils.data.DataLoader(
        _Regions(path, corners, span), 256, num_workers=workers, pin_memory=device != "cpu"
    )
    with torch.inference_mode():
        network(torch.zeros(2, 3, 224, 224, device=device))
        return len(corners) / seconds(lambda: [network(batch.to(device)).cpu() for batch in loader])


def read(library: str, path: str, across: int, span: int) -> float:
    """Patches a second, each as an array of 256 x 256. fastslide is given a cache."""
    from PIL import Image

    def with_openslide() -> None:
        import openslide

        slide = openslide.OpenSlide(path)
        for corner in square_grid(across, span):
            np.asarray(slide.read_region(corner, 0, (span, span)).convert("RGB").reduce(span // 256))

    def with_fastslide() -> None:
        import fastslide

        slide = fastslide.FastSlide.from_file_path(path)
        slide.set_cache(2**28)
        for x, y in square_grid(across, span):
            pixels = slide.read_region((x, y), 0, (span, span)).numpy()
            if span > 256:
                np.asarray(Image.fromarray(pixels).reduce(span // 256))

    return across**2 / seconds({"OpenSlide": with_openslide, "fastslide": with_fastslide}[library], 3)


def plain_tune(count: int, device: str, workers: int = 0) -> float:
    """Patches a second in a float32 torchvision loop, with the paper's batch size and augmentation."""
    import torch
    from torchvision.transforms import v2

    flips = [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]
    changes = [v2.Resize(224), *flips, v2.RandomRotation(30), v2.ColorJitter(0.5, 0.5, 0.5)]
    prepare = v2.Compose([*changes, v2.ToDtype(torch.float32, scale=True), v2.Normalize(**_IMAGENET)])
    network = _three_stages(3).to(device)
    optimizer = torch.optim.Adam(network.parameters(), 5e-5, weight_decay=5e-4)
    patches = torch.randint(256, (count, 3, 256, 256), dtype=torch.uint8)

    def epoch(some: Any) -> None:
        for batch in torch.utils.data.DataLoader(
            some, 64, num_workers=workers, collate_fn=lambda each: torch.stack(list(map(prepare, each)))
        ):
            optimizer.zero_grad()
            loss = -network(batch.to(device)).log_softmax(1)[:, 0].mean()
            loss.backward()
            optimizer.step()
        loss.item()

    epoch(patches[:8])
    return count / seconds(lambda: epoch(patches))


def torchmil_epoch(folder: str) -> float:
    """Seconds a bag for gated ABMIL of our widths, each bag read from its file."""
    import h5py
    import torch
    from torchmil_heads import build

    files, model = sorted(Path(folder).glob("*.h5")), build("abmil", 1024)
    model(torch.zeros(1, 2, 1024))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def epoch() -> None:
        for index, path in enumerate(files):
            with h5py.File(path) as file:
                bag = torch.from_numpy(file["features"][()])[None]
            optimizer.zero_grad()
            sum(model.compute_loss(torch.tensor([index % 2]), bag)[1].values()).backward()
            optimizer.step()

    return seconds(epoch, 2) / len(files)


def view(path: str, plugin: str) -> list[float]:
    """Seconds to the first picture in an open window, and for a jump at full detail. Both sides use this."""
    import napari
    from qtpy.QtTest import QTest

    viewer = napari.Viewer()
    viewer.window.resize(1440, 900)
    viewer.add_image(np.zeros((8, 8, 3), np.uint8))  # napari's first layer is slow, whoever adds it.
    viewer.screenshot(flash=False)
    viewer.layers.clear()
    QTest.qWait(500)

    def drawn(change: Callable[[], object]) -> float:
        return seconds(lambda: (change(), viewer.screenshot(flash=False)))

    first = drawn(lambda: viewer.open(path, plugin=plugin))
    layer = viewer.layers[0]
    viewer.scene.camera.zoom = 1 / layer.scale[-1]
    viewer.screenshot(flash=False)
    places = np.random.default_rng(0).uniform(0.3, 0.7, (9, 2)) * layer.extent.world[1][-2:]
    jumps = [
        drawn(lambda place=place: setattr(viewer.scene.camera, "center", tuple(place))) for place in places
    ]
    assert layer.data_level == 0
    viewer.close()
    return [first, float(np.median(jumps))]
