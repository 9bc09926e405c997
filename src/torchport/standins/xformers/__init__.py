"""The stand-in for xformers."""
