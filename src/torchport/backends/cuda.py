"""NVIDIA's GPUs, and AMD's through ROCm."""

from torchport.backends.base import Backend


class Cuda(Backend):
    kind = "cuda"


BACKEND = Cuda
