"""The stand-in for decord, on PyAV."""
