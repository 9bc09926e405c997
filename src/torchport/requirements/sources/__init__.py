"""Learns what a wheel, a source release or a project's folder requires, and builds those that pip cannot."""
