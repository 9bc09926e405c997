"""The real device."""
