"""Trying and timing each way to encode and to fine-tune on a device, with a ResNet-50 of random weights."""

import time
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from napari_hcft.models.agreement import HALF_PRECISION_TOLERANCE, Disagreement, check_agreement
from napari_hcft.models.device import Device, choose_device
from napari_hcft.models.encoder import Encoder
from napari_hcft.models.encoding_paths import EncodingPath
from napari_hcft.models.extractor import Extractor
from napari_hcft.models.gpus import first_line
from napari_hcft.models.kernels.cpu import is_x86
from napari_hcft.models.stains import textures
from napari_hcft.models.weights import pretrained_encoder
from napari_hcft.settings import EncoderSettings
from napari_hcft.slides.slide import Pixels
from napari_hcft.training.augment import STRONG
from napari_hcft.training.cuda_graph import GraphedLoss, Step
from napari_hcft.training.precision import check_mixed_precision

ENCODER = "resnet50-random"
PATCH_SIZE = 256
_TIMED_SECONDS = 0.3
_GPU_TRAINING_BATCH = 32
_FEW_PATCHES = 2


@dataclass(frozen=True)
class Check:
    name: str
    problem: str | None = None
    patches_per_second: float | None = None


def attempt(name: str, trial: Callable[[], float | None]) -> Check:
    """`trial` raises if something is wrong, and may return a speed."""
    try:
        return Check(name, patches_per_second=trial())
    except Exception as error:  # One check's failure, of whatever kind, must not stop the others.
        return Check(name, problem=first_line(error))


def patches_per_second(work: Callable[[], object], patches: int) -> float:
    """`work` waits for its results, and has been called before."""
    started, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - started < _TIMED_SECONDS:
        work()
        calls += 1
    return calls * patches / (time.perf_counter() - started)


def drawn_patches(count: int) -> Pixels:
    images = nn.functional.interpolate(textures(), PATCH_SIZE, mode="bilinear")
    pixels = (255 * images).to(torch.uint8).permute(0, 2, 3, 1).numpy()
    return np.resize(pixels, (count, *pixels.shape[1:]))


def encoding_checks(device: Device) -> Iterator[Check]:
    encoder = pretrained_encoder(EncoderSettings(name=ENCODER))
    extractor = Extractor(encoder, device)
    *fast_paths, plain = extractor.paths
    for path in [*fast_paths, plain]:
        yield attempt(f"Encoding: {path.name}", partial(_time_path, extractor, path, plain))
    if device.kind != "cpu":
        yield attempt("Encoding: agrees with the CPU", partial(_compare_features, encoder, device))
    elif is_x86():
        encoder.spec = encoder.spec.model_copy(update={"int8": True})
        extractor = Extractor(encoder, device)
        yield attempt("Encoding: int8 kernels", partial(_time_path, extractor, *extractor.paths))


def _time_path(extractor: Extractor, path: EncodingPath, plain: EncodingPath) -> float:
    patches = drawn_patches(extractor.device.batch_size(PATCH_SIZE))
    extractor.use([path, plain])
    extractor(patches)
    if path.name in extractor.failures:
        raise Disagreement(extractor.failures[path.name])
    return patches_per_second(lambda: extractor(patches), len(patches))


def _compare_features(encoder: Encoder, device: Device) -> None:
    patches = drawn_patches(_FEW_PATCHES)
    features = Extractor(encoder, device)(patches)
    expected = Extractor(encoder, choose_device("cpu", "float32"))(patches)
    check_agreement(torch.from_numpy(features), torch.from_numpy(expected), HALF_PRECISION_TOLERANCE)


def tuning_checks(device: Device) -> Iterator[Check]:
    encoder = pretrained_encoder(EncoderSettings(name=ENCODER))
    plain_device = replace(device, dtype=torch.float32)
    if device.has_cudnn:
        yield attempt("Fine-tuning: CUDA graphs", lambda: _Tuning(encoder, device).time_graph())
    if device.trains_in_bfloat16:
        yield attempt("Fine-tuning: bfloat16", lambda: _Tuning(encoder, device).time_mixed_precision())
    yield attempt("Fine-tuning: plain float32", lambda: _Tuning(encoder, plain_device).time_plain())
    if device.kind != "cpu":
        yield attempt("Fine-tuning: agrees with the CPU", partial(_compare_gradients, encoder, plain_device))
    yield attempt("Fine-tuning: a seed repeats", lambda: _Tuning(encoder, device).check_repeats())


def _compare_gradients(encoder: Encoder, device: Device) -> None:
    expected = _Tuning(encoder, choose_device("cpu", "float32")).fixed_gradients()
    check_agreement(_Tuning(encoder, device).fixed_gradients(), expected, HALF_PRECISION_TOLERANCE)


class _Tuning:
    """Steps, forward and backward, of a copy of an encoder on one batch."""

    def __init__(self, encoder: Encoder, device: Device) -> None:
        self._device = device
        self._encoder = deepcopy(encoder).to(device.torch_device, memory_format=device.memory_format)  # type: ignore[call-overload]
        count = _FEW_PATCHES if device.kind == "cpu" else _GPU_TRAINING_BATCH
        self._pixels = device.upload(drawn_patches(count))

    def time_plain(self) -> float:
        return self._time(self._loss)

    def time_mixed_precision(self) -> float:
        check_mixed_precision(self._device, self._encoder, self._few_features)
        return self._time(self._loss)

    def time_graph(self) -> float:
        graphed = GraphedLoss(self._encoder, self._loss, self._device)
        speed = self._time(graphed)
        if graphed.failure:
            raise Disagreement(graphed.failure)
        return speed

    def check_repeats(self) -> None:
        gradients = []
        for _ in range(2):
            with self._device.seeded(0):
                self._step(self._loss)
            gradients.append(self._gradients())
        if not torch.equal(*gradients):
            raise Disagreement("two steps from one seed gave different gradients")

    def fixed_gradients(self) -> Tensor:
        """With nothing random in them, so that two devices can be compared."""
        self._encoder.eval()
        with self._device.reproducible():
            self._few_features().square().mean().backward()
        return self._gradients()

    def _few_features(self) -> Tensor:
        return self._features(self._encoder.images(self._pixels[:_FEW_PATCHES]))

    def _features(self, images: Tensor) -> Tensor:
        return self._encoder(images.contiguous(memory_format=self._device.memory_format)).float()

    def _loss(self, pixels: Tensor) -> Tensor:
        images = STRONG(self._encoder.images(pixels))
        with self._device.mixed_precision():
            return self._features(images).square().mean()

    def _step(self, step: Step) -> None:
        self._encoder.train().zero_grad()
        loss = step(self._pixels)
        if loss.requires_grad:
            loss.backward()
        loss.item()  # Waits for a GPU.

    def _time(self, step: Step) -> float:
        with self._device.seeded(0):
            self._step(step)
            return patches_per_second(lambda: self._step(step), len(self._pixels))

    def _gradients(self) -> Tensor:
        gradients = [each.grad.flatten() for each in self._encoder.parameters() if each.grad is not None]
        return torch.cat(gradients).cpu()
