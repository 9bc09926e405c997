"""Calling a host build with the tensors of a program."""
