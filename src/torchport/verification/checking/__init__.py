"""Judging one call of one op against the CPU."""
