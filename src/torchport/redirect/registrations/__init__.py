"""The kernels that a program or its libraries register for CUDA."""
