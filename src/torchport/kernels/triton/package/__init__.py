"""What `import triton` gives where Triton is absent, except for `triton.language`. The catalog lays it out."""
