"""Intel's GPUs."""

from torchport.backends.base import Backend


class Xpu(Backend):
    kind = "xpu"


BACKEND = Xpu
