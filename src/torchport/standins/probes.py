"""The stand-ins' name for `torchport.core.probes`."""

from torchport.core.probes import is_guarded

__all__ = ["is_guarded"]
