"""Finding and fixing device-specific source."""
