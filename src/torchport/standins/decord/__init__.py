"""The stand-in for decord, on PyAV."""

__version__ = "0.6.0+torchport"
