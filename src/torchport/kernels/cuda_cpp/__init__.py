"""CUDA C++ extensions."""
