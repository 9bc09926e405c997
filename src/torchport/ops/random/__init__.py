"""`--rng cuda`: a seed gives the numbers that it gives on an NVIDIA GPU, and each draw that cannot is reported.

The reference is torch 2.11's CUDA kernels. The ops that draw are replaced; others, such as `randn`, call them.
"""

from __future__ import annotations

import torch

from torchport.core.gpu_models import model_of, resident_threads
from torchport.core.runtime import Runtime
from torchport.gpus.random.streams import CudaStreams
from torchport.ops.limits.first_use import on_first_use
from torchport.ops.random import compiled, composites, kernels
from torchport.ops.random.source import Source


def install(runtime: Runtime) -> None:
    threads = resident_threads(runtime.settings.rng)
    assert threads is not None
    if (streams := CudaStreams.active) is None:
        on_first_use(runtime, lambda: _compare_real_gpu(runtime, threads))
        return
    source = Source(runtime, streams, threads)
    kernels.install(runtime, source)
    composites.install(runtime, source)
    compiled.install(runtime, source)


def _compare_real_gpu(runtime: Runtime, threads: int) -> None:
    """A real CUDA device keeps its own kernels."""
    gpu = torch.cuda.get_device_properties()
    if torch.version.hip or gpu.multi_processor_count * gpu.max_threads_per_multi_processor != threads:
        what = f"the random numbers of the {model_of(runtime.settings.rng)}"
        runtime.events.substitution(what, f"those of this {gpu.name}", "differs", "unmatched-draw").hit()
