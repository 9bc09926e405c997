"""A simulated Mac for Linux."""
