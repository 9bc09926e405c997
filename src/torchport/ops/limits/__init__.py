"""Calls that the device refuses although it has the op."""
