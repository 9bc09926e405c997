"""Putting tensors on the device that the program names."""
