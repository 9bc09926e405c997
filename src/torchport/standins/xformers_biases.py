"""The name under which pickles know `xformers.biases`."""

from torchport.standins.xformers.biases import *  # noqa: F403
