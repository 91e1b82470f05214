"""A transformer over the patches (Shao et al., 2021), with Nyström attention (Xiong et al., 2021)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad, scaled_dot_product_attention

from napari_hcft.models.heads.base import HIDDEN, Head, HeadOutput, chunked, projection
from napari_hcft.models.training_config import TrainingConfig, constant, lookahead_radam
from napari_hcft.settings import Task

_HEADS, _HEAD_WIDTH, _LANDMARKS, _KERNEL = 8, 64, 256, 33
_LONG_BAG = 32_768


def pseudo_inverse(matrices: Tensor) -> Tensor:
    """Six steps of a third-order iteration."""
    scale = matrices.sum(-1).amax(-1) * matrices.sum(-2).amax(-1)
    inverse, identity = (
        matrices.mT / scale[..., None, None],
        torch.eye(matrices.shape[-1], device=matrices.device),
    )
    for _ in range(6):
        product = matrices @ inverse
        inverse = (
            inverse @ (13 * identity - product @ (15 * identity - product @ (7 * identity - product))) / 4
        )
    return inverse


def nystrom_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    if queries.shape[2] <= _LANDMARKS:  # Every token is a landmark, and the exact answer is the cheaper one.
        return scaled_dot_product_attention(queries, keys, values)
    few_queries, few_keys = (every.unflatten(2, (_LANDMARKS, -1)).mean(3) for every in (queries, keys))
    bridge = pseudo_inverse((few_queries @ few_keys.mT / _HEAD_WIDTH**0.5).softmax(-1))
    return scaled_dot_product_attention(
        queries, few_keys, bridge @ scaled_dot_product_attention(few_queries, keys, values)
    )


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(HIDDEN)
        self.to_qkv = nn.Linear(HIDDEN, 3 * HIDDEN, bias=False)
        self.smooth = nn.Conv1d(_HEADS, _HEADS, _KERNEL, groups=_HEADS, bias=False)
        self.mix = nn.Sequential(nn.Linear(HIDDEN, HIDDEN), nn.Dropout(0.1))

    def forward(self, tokens: Tensor) -> Tensor:
        normed = pad(self.norm(tokens), (0, 0, -len(tokens) % min(_LANDMARKS, len(tokens)), 0))
        step = _HEADS if len(tokens) <= _LONG_BAG else 1  # One head at a time keeps a long bag in memory.
        attended = normed.new_empty(len(tokens), _HEADS, _HEAD_WIDTH)
        for first in range(0, _HEADS, step):
            heads = slice(first, first + step)
            attended[:, heads] = self._attend(normed, heads)[:, -len(tokens) :].transpose(0, 1)
        del normed
        return self.mix(attended.flatten(1)).add_(tokens)

    def class_attention(self, tokens: Tensor, patch_count: int) -> Tensor:
        """The class token's exact log attention over the real patches, averaged over heads."""
        to_query, to_key, _ = self.to_qkv.weight.view(3, _HEADS, _HEAD_WIDTH, HIDDEN)
        probes = torch.einsum("hw,hwd->dh", to_query @ self.norm(tokens[0]), to_key) / _HEAD_WIDTH**0.5
        scores = chunked(lambda part: self.norm(part) @ probes, tokens[1 : 1 + patch_count])
        return scores.log_softmax(0).logsumexp(1, keepdim=True) - math.log(_HEADS)

    def _attend(self, normed: Tensor, heads: slice) -> Tensor:
        weights = self.to_qkv.weight.view(3, _HEADS, _HEAD_WIDTH, HIDDEN)[:, heads]
        queries, keys, values = (
            (normed @ weights.flatten(0, 2).T).view(len(normed), 3, 1, -1, _HEAD_WIDTH).permute(1, 2, 3, 0, 4)
        )
        kernels = self.smooth.weight[heads].repeat_interleave(_HEAD_WIDTH, dim=0)[..., None]
        # Each head's kernel is repeated for its channels, since channels-last depthwise is the fast kind.
        channels = values[0].transpose(0, 1).reshape(1, len(normed), 1, -1).permute(0, 3, 1, 2)
        local = conv2d(channels, kernels, padding=(_KERNEL // 2, 0), groups=len(kernels))
        return nystrom_attention(queries, keys, values)[0] + local.view(-1, _HEAD_WIDTH, len(normed)).mT


class _Position(nn.Module):
    """Lays the tokens on a square, and adds what their neighbours there say."""

    def __init__(self) -> None:
        super().__init__()
        self.kernels: Any = nn.ModuleList(
            nn.Conv2d(HIDDEN, HIDDEN, side, groups=HIDDEN) for side in (7, 5, 3)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        side = math.isqrt(len(tokens) - 1)
        # Three convolutions of one picture add up to one convolution.
        weight = torch.stack(
            [pad(conv.weight, (margin,) * 4) for margin, conv in enumerate(self.kernels)]
        ).sum(0)
        bias = torch.stack([conv.bias for conv in self.kernels]).sum(0)
        square = tokens[1:].view(1, side, side, HIDDEN).permute(0, 3, 1, 2)
        nearby = conv2d(square, weight, bias, padding=3, groups=HIDDEN)
        return pad(nearby.permute(0, 2, 3, 1).reshape(-1, HIDDEN), (0, 0, 1, 0)).add_(tokens)


class Transmil(Head):
    supports_bfloat16 = False  # Its pseudo-inverse does not converge.
    training_config = TrainingConfig(
        learning_rate=2e-4, optimizer=lookahead_radam, schedule=constant, slides_per_step=2
    )

    def __init__(self, width: int, task: Task) -> None:
        super().__init__(width, task)
        self.project = projection(width)
        self.class_token = nn.Parameter(torch.randn(1, HIDDEN))
        self.first, self.position, self.second = _Layer(), _Position(), _Layer()
        self.classify = nn.Sequential(nn.LayerNorm(HIDDEN), nn.Linear(HIDDEN, self.classes))

    def forward(self, features: Tensor) -> HeadOutput:
        hidden, count = self.project(features), len(features)
        repeats = (math.isqrt(count - 1) + 1) ** 2 - count
        tokens = self.position(self.first(torch.cat([self.class_token, hidden, hidden[:repeats]])))
        with torch.no_grad():
            log_attention = self.second.class_attention(tokens, count)
        logits = chunked(self.classify, self.second(tokens)[: 1 + count])
        return HeadOutput(logits[0], log_attention.expand(-1, self.classes), logits[1:], hidden)
