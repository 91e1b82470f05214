"""Which instructions this processor has."""

import torch


def has_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def has_vnni() -> bool:
    return torch.cpu._is_vnni_supported()
