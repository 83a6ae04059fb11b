"""Capture and replay CUDA graphs, which remove the kernel launch overhead of small batches."""

import gc
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch

from workbench.training.learner import Inputs, move_to_device, to_host_tensor

MAX_GRAPHS = 64


class CudaGraphCache:
    """Run functions of `Inputs` as CUDA graphs, captured once per function and input shape.

    The functions must write their results to existing tensors.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream()
        self._warmed_up: set[Hashable] = set()
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, dict[str, Any]]] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def run(self, function: Callable[[Inputs], None], inputs: Inputs) -> None:
        """Call `function` on `inputs`, by replaying a graph where possible."""
        shapes = [getattr(value, "shape", value) for value in inputs.values()]
        key = (function, *shapes)
        if key not in self._graphs:
            # The first call initialises CUDA libraries, which cannot be captured.
            if function not in self._warmed_up or len(self._graphs) >= MAX_GRAPHS:
                function(move_to_device(inputs, self._device))
                self._warmed_up.add(function)
                return
            self._graphs[key] = self._capture(function, move_to_device(inputs, self._device))
        graph, static_inputs = self._graphs[key]
        for name, value in inputs.items():
            if isinstance(value, np.ndarray):
                static_inputs[name].copy_(to_host_tensor(value, self._device), non_blocking=True)
        graph.replay()

    def clear(self) -> None:
        """Drop all graphs and release their GPU memory."""
        self._graphs.clear()
        self._pool = torch.cuda.graph_pool_handle()
        gc.collect()
        torch.cuda.empty_cache()

    def _capture(
        self, function: Callable[[Inputs], None], static_inputs: dict[str, Any]
    ) -> tuple[torch.cuda.CUDAGraph, dict[str, Any]]:
        # `torch.cuda.graph` would synchronise the device and empty the cache for every shape.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            graph.capture_begin(self._pool)
            try:
                function(static_inputs)
            finally:
                graph.capture_end()
        return graph, static_inputs
