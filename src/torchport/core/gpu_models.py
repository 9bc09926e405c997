"""The GPUs that `--rng cuda:MODEL` can name. A draw depends only on how many threads the GPU holds at once."""

from __future__ import annotations

import re

DEFAULT_MODEL = "h100"
# Multiprocessors, and threads on each.
MODELS = {
    "v100": (80, 2048),
    "t4": (40, 1024),
    "a100": (108, 2048),
    "a10": (72, 1536),
    "a10g": (80, 1536),
    "a40": (84, 1536),
    "a6000": (84, 1536),
    "l4": (58, 1536),
    "l40s": (142, 1536),
    "h100": (132, 2048),
    "h100-pcie": (114, 2048),
    "h200": (132, 2048),
    "b200": (148, 2048),
    "rtx2080ti": (68, 1024),
    "rtx3060": (28, 1536),
    "rtx3090": (82, 1536),
    "rtx4080": (76, 1536),
    "rtx4090": (128, 1536),
    "rtx5090": (170, 1536),
}
BLOCK = 256  # threads in a block of torch's random kernels
RNG_CHOICES = (
    f"native, cuda or cuda:MODEL, where MODEL is one of {', '.join(MODELS)}, "
    "or any GPU's multi_processor_count and max_threads_per_multi_processor, as in cuda:108x2048"
)


def model_of(rng: str) -> str:
    return rng.partition(":")[2] or DEFAULT_MODEL


def resident_threads(rng: str) -> int | None:
    """For a value of the `rng` setting, in lower case. None if it names no NVIDIA GPU."""
    if not re.fullmatch(r"cuda(:.+)?", rng):
        return None
    if given := re.fullmatch(r"([1-9][0-9]{0,2})x(1024|1536|2048)", model_of(rng)):
        return int(given[1]) * int(given[2])
    multiprocessors, threads = MODELS.get(model_of(rng), (0, 0))
    return multiprocessors * threads or None
