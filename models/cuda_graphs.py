"""Captures CUDA graphs, which run hundreds of small kernels for the cost of one launch."""

import gc
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

P = ParamSpec("P")
R = TypeVar("R")

_EAGER_CALLS = 2  # libraries must choose their kernels and allocate before a graph is captured
_ONE_RECORDING = threading.Lock()


def graphed(function: Callable[P, R], device: torch.device) -> Callable[P, R]:
    """Wrap `function` in CUDA graphs on a GPU, and give it back unchanged elsewhere.

    It must take and give tensors, in any containers, and never read one on the host. Whatever else
    it uses must be changed only in place.
    """
    return _Graphed(function) if device.type == "cuda" else function


def side_stream() -> torch.cuda.Stream:
    """Give a stream that never captures a graph: torch has a separate pool for each priority."""
    return torch.cuda.Stream(priority=-1)


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: Any


class _Graphed(Generic[P, R]):
    """Keeps a graph for each shape of its arguments."""

    def __init__(self, function: Callable[P, R]) -> None:
        self._function, self._stream = function, torch.cuda.Stream()
        self._calls: Counter[tuple[torch.Size, ...]] = Counter()
        self._recordings: dict[tuple[torch.Size, ...], _Recording] = {}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        given = _tensors_in((args, kwargs))
        shapes = tuple(tensor.shape for tensor in given)
        if shapes not in self._recordings:
            self._calls[shapes] += 1
            with _ONE_RECORDING:
                if self._calls[shapes] <= _EAGER_CALLS:
                    return self._warm_up(*args, **kwargs)
                self._recordings[shapes] = self._record(*_cloned((args, kwargs)))
        graph, inputs, outputs = self._recordings[shapes]
        torch._foreach_copy_(inputs, given)
        graph.replay()
        result: R = _cloned(outputs)
        return result

    def _warm_up(self, *args: P.args, **kwargs: P.kwargs) -> R:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = self._function(*args, **kwargs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result

    def _record(self, args: Any, kwargs: Any) -> _Recording:
        gc.collect()  # freeing an earlier run's graphs in the middle would spoil this one
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            outputs = self._function(*args, **kwargs)
        return _Recording(graph, _tensors_in((args, kwargs)), outputs)


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, Tensor)]


def _cloned(tree: Any) -> Any:
    return pytree.tree_map_only(Tensor, torch.clone, tree)
