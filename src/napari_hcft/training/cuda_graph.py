"""A training step as a CUDA graph, since a small batch's kernels take longer to launch than to run."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from napari_hcft.models.agreement import check_agreement, give_way
from napari_hcft.models.device import Device

Step = Callable[..., Tensor]
"""From a batch's tensors to its loss."""

# A graph runs the same kernels on the same random numbers, so it should not differ at all.
_TOLERANCE = 0.02


class GraphedLoss:
    """A loss whose step, forward and backward, is recorded once for each size of batch and then replayed.

    A replayed loss is detached, and has left its gradients in the model. Each recording is first checked
    against the plain step. If one fails or disagrees, the plain loss is returned from then on.
    """

    def __init__(self, model: nn.Module, loss: Step, device: Device) -> None:
        self.failure: str | None = None
        """Why graphs gave way, if they did."""
        self._model, self._loss, self._device = model, loss, device
        self._replays: dict[int, Step] = {}

    def __call__(self, *inputs: Tensor) -> Tensor:
        size = len(inputs[0])
        if self.failure is None and size not in self._replays:
            try:
                self._replays[size] = self._checked_recording(inputs)
            except Exception as error:  # Whatever stops a recording, the plain step may still work.
                self.failure = give_way("CUDA graphs", "plain steps", error)
                self._replays.clear()
        return self._replays.get(size, self._loss)(*inputs)

    def _checked_recording(self, inputs: Sequence[Tensor]) -> Step:
        expected = self._trial(self._loss, inputs)
        replay = self._record([each.clone() for each in inputs])
        for replayed, plain in zip(self._trial(replay, inputs), expected, strict=True):
            check_agreement(replayed, plain, _TOLERANCE)
        return replay

    def _trial(self, step: Step, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """A step's loss and gradients. It leaves no trace, so that a resumed training ends alike."""
        statistics = {buffer: buffer.clone() for buffer in self._model.buffers()}
        try:
            with self._device.forked_random_state():
                loss = step(*inputs)
                if loss.requires_grad:
                    loss.backward()
            gradients = [each.grad.flatten() for each in self._model.parameters() if each.grad is not None]
            return loss.detach(), torch.cat(gradients)
        finally:
            for buffer, before in statistics.items():
                buffer.copy_(before)
            self._model.zero_grad()

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self._device.torch_device)

    @cached_property
    def _memory(self) -> tuple[int, int]:
        """Shared by the graphs, since each one's results are used before the next runs."""
        return torch.cuda.graph_pool_handle()

    def _record(self, inputs: Sequence[Tensor]) -> Step:
        """The graph keeps `inputs`, and each replay copies its batch into them."""
        self._stream.wait_stream(torch.cuda.current_stream())
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[self._stream.device.index]
        random_state = generator.clone_state()
        # A capture that fails restores neither the current stream nor the generator.
        try:
            with torch.cuda.stream(self._stream):
                self._trial(self._loss, inputs)  # cuDNN and cuBLAS must set this stream up first.
                with torch.cuda.graph(graph, self._memory, self._stream, capture_error_mode="thread_local"):  # type: ignore[arg-type]
                    loss = self._loss(*inputs)
                    loss.backward()
            gradients = {parameter: parameter.grad for parameter in self._model.parameters()}
        except Exception:
            generator.graphsafe_set_state(random_state)
            raise
        finally:
            self._model.zero_grad()
            torch.cuda.current_stream().wait_stream(self._stream)
        loss = loss.detach()

        def replay(*batch: Tensor) -> Tensor:
            for recorded, given in zip(inputs, batch, strict=True):
                recorded.copy_(given)
            graph.replay()
            for parameter, gradient in gradients.items():
                parameter.grad = gradient
            return loss.clone()

        return replay
