"""The name under which pickles know `apex.norms`."""

from torchport.standins.apex.norms import *  # noqa: F403
