"""Choosing the calls that the default mode checks, within its budget of time."""
