"""The stand-in for apex."""
