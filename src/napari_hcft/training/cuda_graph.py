"""A training step as a CUDA graph, since a small batch's kernels take longer to launch than to run."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor
    gradients: dict[Tensor, Tensor | None]


class GraphedLoss:
    """A loss that leaves its gradients in the model. It is recorded once for each size of batch."""

    def __init__(self, model: nn.Module, loss: Callable[..., Tensor]) -> None:
        self._model, self._loss = model, loss
        self._recordings: dict[int, _Recording] = {}
        self._memory = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(next(model.parameters()).device)

    def __call__(self, *inputs: Tensor) -> Tensor:
        with torch.cuda.device(inputs[0].device):
            if (size := len(inputs[0])) not in self._recordings:
                self._recordings[size] = self._recorded([each.clone() for each in inputs])
            recording = self._recordings[size]
            for recorded, given in zip(recording.inputs, inputs, strict=True):
                recorded.copy_(given)
            recording.graph.replay()
        for parameter, gradient in recording.gradients.items():
            parameter.grad = gradient
        return recording.loss.clone()

    def _recorded(self, inputs: list[Tensor]) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        self._warm_up(inputs)
        with torch.cuda.graph(graph, self._memory, self._stream, capture_error_mode="thread_local"):
            loss = self._loss(*inputs)
            loss.backward()
        return _Recording(graph, inputs, loss.detach(), {p: p.grad for p in self._model.parameters()})

    def _warm_up(self, inputs: list[Tensor]) -> None:
        """cuDNN must choose its kernels first. That leaves no trace, so a resumed training ends alike."""
        statistics = {buffer: buffer.clone() for buffer in self._model.buffers()}
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.random.fork_rng([inputs[0].device]), torch.cuda.stream(self._stream):
            self._loss(*inputs).backward()
        torch.cuda.synchronize()
        for buffer, before in statistics.items():
            buffer.copy_(before)
        self._model.zero_grad()
