"""DeepSpeed, which sees the real device and so uses its own accelerator for mps or the CPU."""
