"""Runs `numba.cuda` kernels: numba compiles one thread for the CPU, and the CUDA C++ engine schedules it."""
