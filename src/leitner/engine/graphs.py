"""Replay of a function as CUDA graphs, one for each combination of input shapes."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import torch
from torch import Tensor

EAGER_CALLS = 2  # per shape, before it is captured; they are real calls, and initialize cuDNN's plans and our caches
MAX_GRAPHS = 64


@dataclass(frozen=True)
class CapturedGraph[Output]:
    graph: torch.cuda.CUDAGraph
    inputs: dict[str, Tensor]
    output: Output


class GraphCache[Output]:
    """All graphs share one memory pool, so an output is valid only until the next call."""

    def __init__(self, function: Callable[[dict[str, Tensor]], Output]) -> None:
        self.function = function
        self.stream = torch.cuda.Stream()
        self.clear()

    def clear(self) -> None:
        self.graphs: dict[Hashable, CapturedGraph[Output]] = {}
        self.call_counts: Counter[Hashable] = Counter()
        self.memory_pool = torch.cuda.graph_pool_handle()

    def __call__(self, inputs: dict[str, Tensor]) -> Output:
        key = tuple((name, tensor.shape, tensor.dtype) for name, tensor in inputs.items())
        if key not in self.graphs:
            self.call_counts[key] += 1
            if self.call_counts[key] <= EAGER_CALLS or len(self.graphs) >= MAX_GRAPHS:
                return self._call_eagerly(inputs)
            self.graphs[key] = self._capture({name: tensor.clone() for name, tensor in inputs.items()})
        captured = self.graphs[key]
        for name, tensor in inputs.items():
            captured.inputs[name].copy_(tensor)
        captured.graph.replay()
        return captured.output

    def _call_eagerly(self, inputs: dict[str, Tensor]) -> Output:
        """On the capture stream, whose library workspaces must exist before a capture."""
        main_stream = torch.cuda.current_stream()
        self.stream.wait_stream(main_stream)
        try:
            with torch.cuda.stream(self.stream):
                return self.function(inputs)
        finally:
            main_stream.wait_stream(self.stream)

    def _capture(self, inputs: dict[str, Tensor]) -> CapturedGraph[Output]:
        graph = torch.cuda.CUDAGraph()
        # The outer context restores the current stream even if ending a failed capture raises.
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph, self.memory_pool, self.stream, capture_error_mode="thread_local"),
        ):
            output = self.function(inputs)
        return CapturedGraph(graph, inputs, output)
