"""The stand-in for causal_conv1d."""

__version__ = "1.6.1+torchport"
