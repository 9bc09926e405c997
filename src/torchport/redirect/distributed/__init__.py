"""Process groups and parallel modules."""
