"""Checking that a network can be trained in mixed precision on a device."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from napari_hcft.models.agreement import HALF_PRECISION_TOLERANCE, Disagreement, check_agreement, give_way
from napari_hcft.models.device import Device

# Each kind of network is checked once in a process, however many rounds train it.
_CHECKED: dict[tuple[Device, str], Device] = {}


def training_device(device: Device, name: str, network: nn.Module, forward: Callable[[], Tensor]) -> Device:
    """Return `device` or, if mixed precision fails on it, the same device in float32.

    `forward` runs `network`, which is on the device, on one small batch. `name` is that of its architecture.
    """
    if not device.trains_in_bfloat16:
        return device
    if (device, name) not in _CHECKED:
        try:
            check_mixed_precision(device, network, forward)
            _CHECKED[device, name] = device
        except Exception as error:  # A missing kernel can fail in any way.
            give_way(f"bfloat16 to train {name}", "float32", error)
            _CHECKED[device, name] = replace(device, dtype=torch.float32)
    return _CHECKED[device, name]


def check_mixed_precision(device: Device, network: nn.Module, forward: Callable[[], Tensor]) -> None:
    """Raise unless the outputs agree with float32's, and their gradients are numbers."""
    network.eval()  # No dropout, and batch norm's statistics stay as they are.
    with device.reproducible():
        with torch.no_grad():
            plain = forward()
        with device.mixed_precision():
            fast = forward()
        check_agreement(fast.detach(), plain, HALF_PRECISION_TOLERANCE)
        trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
        gradients = torch.autograd.grad(fast.float().mean(), trainable, materialize_grads=True)
    if not all(gradient.isfinite().all() for gradient in gradients):
        raise Disagreement("its gradients are not all numbers")
