"""CUDA graphs: capture records the ops, and replay runs them again on the same memory."""

from __future__ import annotations

import itertools
import threading
from typing import Any

import torch

from torchport.compat.patching import replace
from torchport.core.errors import not_portable
from torchport.redirect.context import Redirect


def install(redirect: Redirect) -> None:
    if not redirect.emulates_cuda:
        return
    thread, pools = threading.local(), itertools.count(1)

    class CUDAGraph:
        def __init__(self, keep_graph: bool = False) -> None:
            self._capture: Any = None
            self._pool = (0, next(pools))

        def capture_begin(self, pool: Any = None, capture_error_mode: str = "global", **options: Any) -> None:
            from torchport.redirect.device_api.graph_capture import Capture

            self._capture = Capture(redirect)
            self._capture.begin()
            thread.capturing = True

        def capture_end(self) -> None:
            thread.capturing = False
            self._capture.end()

        def replay(self) -> None:
            if self._capture is None:
                raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
            redirect.events.substitution(
                "CUDA graph replay", "the captured ops, run one by one", "slower", "cuda-graph"
            ).hit()
            self._capture.steps.replay()

        def reset(self) -> None:
            self._capture = None

        def pool(self) -> tuple[int, int]:
            return self._pool

        def instantiate(self) -> None:
            """The recorded ops need no compiling."""

        def register_generator_state(self, generator: torch.Generator) -> None:
            """Replay draws from whichever generator an op was given."""

        def __getattr__(self, name: str) -> Any:
            if name in ("raw_cuda_graph", "raw_cuda_graph_exec", "debug_dump", "enable_debug_mode"):
                raise not_portable(f"CUDAGraph.{name} needs a real CUDA graph", "Remove the call.")
            raise AttributeError(f"'CUDAGraph' object has no attribute {name!r}")

    class graph:
        def __init__(self, cuda_graph: CUDAGraph, pool: Any = None, stream: Any = None, *_: Any, **__: Any) -> None:
            self.cuda_graph = cuda_graph

        def __enter__(self) -> None:
            self.cuda_graph.capture_begin()

        def __exit__(self, *error: object) -> None:
            self.cuda_graph.capture_end()

    owners = [torch.cuda.graphs, torch.cuda]
    replace(
        redirect.ledger,
        owners,
        CUDAGraph=CUDAGraph,
        graph=graph,
        graph_pool_handle=lambda: (0, next(pools)),
        is_current_stream_capturing=lambda: getattr(thread, "capturing", False),
    )
