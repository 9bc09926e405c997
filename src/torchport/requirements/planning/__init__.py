"""Decides what to leave out, replace and lift. The versions in between remain the installer's choice."""
