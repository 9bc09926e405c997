"""The program's own GPU code."""
