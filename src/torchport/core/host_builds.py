"""How a CUDA extension that torchport has built for the CPU is told from other libraries."""

STAMP_START = "torchport's host build for "
