"""Runs a Triton kernel on torch ops, for many programs of its grid at once."""
