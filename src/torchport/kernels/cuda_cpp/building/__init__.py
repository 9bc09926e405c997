"""Compiling CUDA C++ for the CPU, into the cache."""
