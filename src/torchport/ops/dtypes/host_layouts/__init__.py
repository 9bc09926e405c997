"""Layouts that the device cannot hold, which stay on the host."""
