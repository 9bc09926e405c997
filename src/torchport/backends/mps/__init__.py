"""Apple's GPU."""
