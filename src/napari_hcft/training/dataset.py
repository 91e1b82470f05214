"""Labelled patches as a torchvision dataset, read straight from the slides."""

import logging
import os
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from torchvision.datasets import VisionDataset

from napari_hcft.slides.opening import open_slide
from napari_hcft.slides.slide import Slide

# Well under the 256 open files that macOS allows a process.
_MAX_OPEN_SLIDES = 32


class PatchDataset(VisionDataset):
    """Patches and their labels, as `(PIL image, target)` pairs like those of torchvision's `ImageFolder`.

    Nothing is copied: each patch is read from its slide when it is asked for, with the stored colours that
    the encoder sees. A `DataLoader` may use it in any number of workers, forked or spawned.

    Parameters
    ----------
    patches
        For each patch: its slide's path, the x and y of its top-left corner, and its side, in level-0 pixels.
    targets
        For each patch, an index into `classes`.
    classes
        The labels' names.
    size
        The side, in pixels, to which each patch is resized.
    transform
        Takes a PIL image, and returns what the dataset gives in its place.
    target_transform
        The same for a target.

    Attributes
    ----------
    classes : list of str
    class_to_idx : dict of str to int
    targets : list of int

    Examples
    --------
    >>> patches = [(Path("a.svs"), 0, 0, 512), (Path("b.svs"), 1024, 512, 512)]
    >>> dataset = PatchDataset(patches, [0, 1], ["normal", "tumor"], 256, transform=ToTensor())
    >>> images, targets = next(iter(DataLoader(dataset, batch_size=2, num_workers=2)))
    """

    def __init__(
        self,
        patches: Sequence[tuple[Path, int, int, int]],
        targets: Sequence[int],
        classes: Sequence[str],
        size: int,
        *,
        transform: Callable[[Image.Image], Any] | None = None,
        target_transform: Callable[[int], Any] | None = None,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        if len(patches) != len(targets):
            raise ValueError(f"There are {len(patches)} patches, but {len(targets)} targets.")
        self.patches = list(patches)
        self.targets = [int(target) for target in targets]
        self.classes = list(classes)
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}
        self.size = size
        self._slides = _OpenSlides()

    def __len__(self) -> int:
        return len(self.patches)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, x, y, span = self.patches[index]
        slide = self._slides.get(path)
        known_damage = len(slide.damaged)
        image: Any = Image.fromarray(slide.read_patches([x, y], span, self.size)[0])
        if len(slide.damaged) > known_damage:
            logging.getLogger(__name__).warning(
                "%s: a damaged tile at %d, %d was taken for glass.", path, x, y
            )
        target: Any = self.targets[index]
        if self.transform is not None:
            image = self.transform(image)
        if self.target_transform is not None:
            target = self.target_transform(target)
        return image, target

    def close(self) -> None:
        """Close the slides that this process has open. They are opened again if need be."""
        self._slides.close()


class _OpenSlides:
    """The slides that this process used last. No other process shares their file handles."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self._open: OrderedDict[Path, Slide] = OrderedDict()

    def __reduce__(self) -> tuple[type["_OpenSlides"], tuple[()]]:
        """A spawned worker starts with none."""
        return _OpenSlides, ()

    def get(self, path: Path) -> Slide:
        if self._process != os.getpid():  # A forked worker would share each file's position with its parent.
            self._process, self._open = os.getpid(), OrderedDict()
        if path not in self._open:
            if len(self._open) >= _MAX_OPEN_SLIDES:
                _, least_recent = self._open.popitem(last=False)
                least_recent.close()
            self._open[path] = open_slide(path)
        self._open.move_to_end(path)
        return self._open[path]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
