"""Turning a wrong result into a finding: its trigger, a matching known bug and a reproducer."""
