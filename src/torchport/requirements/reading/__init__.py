"""Reads what the user asks for: the command line, pip's requirements files and conda's environment files."""
