"""Which instructions this processor has."""

import platform

import torch


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def has_vnni() -> bool:
    return torch.cpu._is_vnni_supported()
