"""bitsandbytes, which has its own 4-bit and 8-bit layers for mps and the CPU, but not all of its optimizers."""
