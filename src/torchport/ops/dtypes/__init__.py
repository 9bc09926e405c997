"""Dtypes and layouts that the device lacks."""
