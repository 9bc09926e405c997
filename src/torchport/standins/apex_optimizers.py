"""The name under which pickles know `apex.optimizers`."""

from torchport.standins.apex.optimizers import *  # noqa: F403
