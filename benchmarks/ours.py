"""Our side of the timings that have no command of their own."""

import os
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from peers import seconds, square_grid

from napari_hcft import Study
from napari_hcft.execution.readers import Readers
from napari_hcft.progress import silent
from napari_hcft.settings import PatchSettings, Recipe, Task, merged
from napari_hcft.slides.grid import Grid
from napari_hcft.store.bags import read_features, write_features
from napari_hcft.study_settings import RECIPES, Settings
from napari_hcft.workflow.features.tiling import tile_slides


def _settings(recipe: Recipe, **changes: object) -> Settings:
    return Settings(task=Task(classes=("normal", "tumor")), **merged(RECIPES[recipe], changes))


def tissue(path: str, warm_up: str) -> float:
    tile_slides(warm_up, PatchSettings(), None, silent)
    return seconds(lambda: tile_slides(path, PatchSettings(), None, silent))


def read(path: str, across: int, span: int, count: int = 1) -> float:
    grid = Grid(np.array(square_grid(across, span)), span, 256, 0.5)

    def work() -> None:
        with closing(Readers(count)) as readers:
            for _ in next(readers.stream([(Path(path), grid)])):
                pass

    return across**2 / seconds(work, 3)


def tune(count: int, device: str, recipe: Recipe) -> float:
    from napari_hcft.models.classifier import Classifier
    from napari_hcft.models.device import choose_device
    from napari_hcft.models.presets import PRESETS
    from napari_hcft.training.loop import TrainingContext
    from napari_hcft.training.tuning import LabelledPatches, tune_encoder

    settings = _settings(recipe, tuning={"max_epochs": 1})
    classifier = Classifier(settings.model_spec(PRESETS["resnet50"].spec, 1))
    pixels = np.random.default_rng(0).integers(256, size=(count, 256, 256, 3), dtype=np.uint8)
    every, some, one = (
        LabelledPatches(pixels, np.arange(n), np.arange(n) % 3, np.zeros(n)) for n in (count, 8, 1)
    )
    with TemporaryDirectory() as scratch:
        context = TrainingContext(choose_device(device), (0,), Path(scratch) / "checkpoint", silent)
        tune_encoder(classifier, some, one, settings, context)
        return count / seconds(lambda: tune_encoder(classifier, every, one, settings, context))


def write_bag(path: Path, grid: Grid, seed: int, key: str = "") -> None:
    """Synthetic features: 30 kinds of tissue, and on odd seeds a lesion in 1% to 20% of the patches."""
    kinds, rng = np.random.default_rng(0).random((31, 1024), np.float32), np.random.default_rng(seed + 1)
    kind = rng.integers(30, size=len(grid))
    kind[: int(len(grid) * rng.uniform(0.01, 0.2)) * (seed % 2)] = 30
    features = 0.3 * kinds[kind] + rng.random((len(grid), 1024), np.float32)
    write_features(
        path, grid, [(slice(None), features)], encoder="", precision="float32", width=1024, key=key
    )


def head_epoch(folder: str, device: str = "cpu") -> float:
    from napari_hcft.models.classifier import Classifier
    from napari_hcft.models.device import choose_device
    from napari_hcft.models.presets import PRESETS
    from napari_hcft.training.head import LabelledBag, fit_head
    from napari_hcft.training.loop import TrainingContext

    settings = _settings("default", head={"max_epochs": 1})
    classifier = Classifier(settings.model_spec(PRESETS["resnet50"].spec, 0))

    def centred(path: Path) -> np.ndarray:
        return classifier.head_input(read_features(path), in_place=True)

    bags = [LabelledBag(i % 2, partial(centred, p)) for i, p in enumerate(sorted(Path(folder).glob("*.h5")))]
    tiny = [LabelledBag(0, lambda: np.zeros((2, 1024), np.float32))]
    context = TrainingContext(choose_device(device), (0,), Path(folder) / "checkpoint", silent)
    return seconds(lambda: fit_head(classifier.head, bags, tiny, settings.head, context), 2) / len(bags)


def stored_cohort(slide: str, folder: str, count: int, distinct: int) -> int:
    """A study at round 0 whose slides are links to one file, and its features to `distinct` files."""
    from napari_hcft.models.weights import pretrained_encoder
    from napari_hcft.workflow.rounds.scoring import features_key

    root = Path(folder)
    (root / "slides").mkdir(parents=True)
    rows = "".join(f"s{i},{i % 2},{'val' if i % 10 < 2 else 'train'}\n" for i in range(count))
    (root / "labels.csv").write_text(f"slide_id,label,split\n{rows}")
    for index in range(count):
        os.link(slide, root / "slides" / f"s{index}.svs")
    settings = {"encoder": {"name": "resnet50-random"}, "head": {"max_epochs": 1, "max_patches": 2000}}
    study = Study.create(
        root / "study", slides=root / "slides", labels=root / "labels.csv", settings=settings
    )
    (tiled,) = tile_slides(slide, study.settings.patches, None, silent).results.values()
    key = features_key(pretrained_encoder(study.settings.encoder), study.settings.patches)
    features = study.state.folder.features(key, frozen=True)
    for index in range(count):
        if index < distinct:
            write_bag(features / f"s{index}.h5", tiled.grid, index, f"{key} {tiled.key}")
        else:
            os.link(features / f"s{index % distinct}.h5", features / f"s{index}.h5")
    study.run(0)
    return count * len(tiled)
