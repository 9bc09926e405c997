"""Seeing the ops of a running program, at a cost that falls once nothing is new."""
