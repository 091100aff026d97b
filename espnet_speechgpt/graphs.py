"""CUDA graphs: a function's kernels are recorded once for each shape, then launched as one."""

import threading
from collections.abc import Callable
from typing import Any

import torch

_ONE_AT_A_TIME = threading.Lock()  # a capture disturbs other threads', and graphs share buffers


class Graphed:
    """Runs `function` on `device`, to which it copies the inputs. A CPU merely calls it.

    The function may not wait for the device, and must do the same when it is run twice.
    """

    def __init__(self, function: Callable[..., torch.Tensor], device: torch.device) -> None:
        self._function, self._device = function, device
        self._graphs: dict[tuple, tuple[Any, list[torch.Tensor], torch.Tensor]] = {}

    @torch.inference_mode()
    def __call__(self, *inputs: torch.Tensor) -> torch.Tensor:
        if self._device.type != "cuda":
            return self._function(*inputs)
        with _ONE_AT_A_TIME, torch.cuda.device(self._device):
            if (shapes := tuple(each.shape for each in inputs)) not in self._graphs:
                self._graphs[shapes] = self._capture(
                    [each.to(self._device, copy=True) for each in inputs]
                )
            graph, buffers, output = self._graphs[shapes]
            for buffer, each in zip(buffers, inputs, strict=True):
                buffer.copy_(each, non_blocking=True)
            graph.replay()
            return output.clone()

    def clear(self) -> None:
        """Forget the graphs, as a tensor that they use has moved."""
        self._graphs.clear()

    def _capture(self, inputs: list[torch.Tensor]) -> tuple[Any, list[torch.Tensor], torch.Tensor]:
        self._function(*inputs)  # compiling and planning can't be recorded
        pool = next((graph.pool() for graph, _, _ in self._graphs.values()), None)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool, torch.cuda.Stream(), "thread_local"):
            return graph, inputs, self._function(*inputs)


def bucket(size: int, least: int = 1) -> int:
    """The power of two that a size is padded to, so that few shapes occur."""
    return max(least, 1 << (size - 1).bit_length())
