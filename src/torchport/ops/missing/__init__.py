"""Ops that the device lacks."""
