"""Timing a few steps of each stage with random weights, for forecasts."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from napari_hcft.models.classifier import Classifier
from napari_hcft.models.device import Device
from napari_hcft.models.extractor import Extractor
from napari_hcft.models.weights import find_preset
from napari_hcft.progress import silent
from napari_hcft.study_settings import Settings
from napari_hcft.training.head import LabelledBag, fit_head
from napari_hcft.training.loop import TrainingContext
from napari_hcft.training.tuning import LabelledPatches, tune_encoder

_MAX_BAG = 20_000
_HEAD_STEPS = 6


@dataclass(frozen=True)
class StageTimes:
    feature_bytes: int
    model_bytes: int
    encode_seconds: float
    tune_seconds: float
    head_seconds: float


def time_stages(settings: Settings, bag_size: int, device: Device) -> StageTimes:
    with device.seeded(0):
        classifier = Classifier(settings.model_spec(find_preset(settings.encoder).spec, round=1))
    encoder, size, rng = classifier.encoder, settings.patches.size, np.random.default_rng(0)
    count = max(4, 2 * device.batch_size(encoder.spec.input_side(size)))
    pixels = rng.integers(256, size=(count, size, size, 3), dtype=np.uint8)
    patches, one_patch = (
        LabelledPatches(pixels, np.arange(n), np.zeros(n, np.int64), np.zeros(n, np.intp)) for n in (count, 1)
    )
    features = rng.random((min(bag_size, _MAX_BAG), encoder.width), np.float32)
    bags = [LabelledBag(0, lambda: features)] * _HEAD_STEPS
    extractor, once = Extractor(encoder, device), {"max_epochs": 1}
    with TemporaryDirectory() as scratch:
        context = TrainingContext(device, (0,), Path(scratch) / "unused", silent)
        tuning = settings.model_copy(update={"tuning": settings.tuning.model_copy(update=once)})
        head = settings.head.model_copy(update=once)
        encode_seconds = tune_seconds = 0.0
        if not encoder.spec.imported_from:
            encode_seconds = _timed(lambda: extractor(pixels))
            tune_seconds = _timed(lambda: tune_encoder(classifier, patches, one_patch, tuning, context))
        head_seconds = _timed(lambda: fit_head(classifier.head, bags, bags[:1], head, context))
    return StageTimes(
        feature_bytes=features[0].nbytes,
        model_bytes=sum(array.nbytes for array in classifier.weights().values()),
        encode_seconds=encode_seconds / count,
        tune_seconds=tune_seconds / count,
        head_seconds=head_seconds / _HEAD_STEPS * bag_size / len(features),
    )


def _timed(step: Callable[[], object]) -> float:
    step()  # The first call pays for setting up kernels.
    started = time.perf_counter()
    step()
    return time.perf_counter() - started
