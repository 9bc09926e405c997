"""The GPUs that the program sees."""
