"""Switching torchport on and off in a process."""
