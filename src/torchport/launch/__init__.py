"""Starting a program as python would, and reaching its child processes."""
