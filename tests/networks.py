"""Small bags, patches and networks for the tests of models and training."""

import json
import platform

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from scenes import scene

from napari_hcft.models.device import Device, choose_device
from napari_hcft.models.heads import HEADS
from napari_hcft.progress import silent
from napari_hcft.settings import HeadSettings, Task
from napari_hcft.training import loop
from napari_hcft.training.head import LabelledBag, fit_head

CPU = Device(torch.device("cpu"), torch.float32)
BINARY = Task(classes=("normal", "tumor"))
GRADES = Task(classes=("benign", "atypical", "malignant"))
SUBTYPES = Task(classes=("a", "b", "c"), kind="subtypes")
PATCHES = np.stack([scene(400, 400, seed)[-256:, -256:] for seed in range(3)])
TINY_VIT = {"img_size": 32, "patch_size": 8, "depth": 4, "embed_dim": 48, "num_heads": 2}

needs_x86 = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="int8 needs x86")


def planted_bags(count, seed, shuffle_labels=False):
    """In bags of class 1, the first three patches stand out."""
    rng, bags = np.random.default_rng(seed), []
    for index in range(count):
        features = rng.random((20, 16), np.float32) - 0.5
        features[:3, :4] += 3 * (index % 2)
        bags.append(LabelledBag(int(rng.integers(2)) if shuffle_labels else index % 2, lambda f=features: f))
    return bags


def fitted(tmp_path, training, validation, report=silent, **settings):
    device, chosen = choose_device(), HeadSettings(**settings)
    with device.seeded(0):
        head = HEADS[chosen.network](16, BINARY)
    # With so few weights, a random start can turn this head from the signal for good.
    if chosen.name == "abmil-bcl":
        head.classify.weight.data.zero_()
        head.attend[-1].weight.data.zero_()
    fit = fit_head(
        head,
        training,
        validation,
        chosen,
        loop.TrainingContext(device, (0,), tmp_path / "checkpoint", report),
    )
    return head.cpu().eval(), fit


def cosines(first, second):
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def plain_features(encoder, patches):
    """What a textbook loop would give: PIL's resize, ImageNet's colours, float32."""
    side = min(224, patches.shape[1])
    pixels = np.stack(
        [Image.fromarray(patch).resize((side, side), Image.Resampling.BILINEAR) for patch in patches]
    )
    images = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.no_grad():
        return encoder.network(torch.from_numpy(images).float().permute(0, 3, 1, 2)).numpy()


def save_timm_folder(folder, arguments, **notes):
    folder.mkdir()
    inputs = {"input_size": [3, 32, 32], "fixed_input_size": True, "mean": [0.7] * 3, "std": [0.2] * 3}
    config = {
        "architecture": "vit_tiny_patch16_224",
        "model_args": arguments,
        "pretrained_cfg": inputs | notes,
    }
    (folder / "config.json").write_text(json.dumps(config))
    network = timm.create_model("vit_tiny_patch16_224", **TINY_VIT)
    save_file(network.state_dict(), folder / "model.safetensors")
    return network.eval()


def spell_out_cudnn(monkeypatch):
    """cuDNN's two fused kernels in plain steps, so that their wiring is tested without a GPU."""

    def with_shortcut(inputs, weight, shortcut, scale, *rest):
        return (torch.conv2d(inputs, weight, *rest) + scale * shortcut).relu()

    monkeypatch.setattr(torch, "cudnn_convolution_relu", lambda *given: torch.conv2d(*given).relu())
    monkeypatch.setattr(torch, "cudnn_convolution_add_relu", with_shortcut)
