"""Running one op on the CPU and bringing its results back."""

from torchport.host.round_trip import HOST, RoundTrip

__all__ = ["HOST", "RoundTrip"]
