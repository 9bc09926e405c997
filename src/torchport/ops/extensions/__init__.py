"""Compiled extensions that have kernels only for the CPU."""
