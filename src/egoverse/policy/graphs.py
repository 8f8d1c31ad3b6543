"""A prediction as one CUDA graph, since launching its thousands of kernels outlasts them."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

Inputs = Mapping[str, Tensor]


class Graphed:
    """`work`, recorded once for inputs of these shapes, with TF32 products. Not thread-safe."""

    # Recording makes tensors in the GPU's generator, which a later training run must update.
    @torch.inference_mode(False)
    @torch.no_grad()
    def __init__(
        self, work: Callable[[Inputs], Tensor], example: Inputs, device: torch.device
    ) -> None:
        self._inputs = {key: value.to(device, copy=True) for key, value in example.items()}
        self._graph = torch.cuda.CUDAGraph()
        precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high")
        try:
            with torch.cuda.device(device):
                stream = torch.cuda.Stream()
                stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(stream):
                    for _ in range(3):  # libraries set themselves up, which cannot be recorded
                        work(self._inputs)
                with torch.cuda.graph(
                    self._graph, stream=stream, capture_error_mode="thread_local"
                ):
                    self._output = work(self._inputs)
        finally:
            torch.set_float32_matmul_precision(precision)

    def __call__(self, inputs: Inputs) -> Tensor:
        """The next call overwrites the result."""
        for key, value in inputs.items():
            self._inputs[key].copy_(value, non_blocking=True)
        self._graph.replay()
        return self._output
