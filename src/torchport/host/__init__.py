"""Running one op on the CPU and bringing its results back."""
