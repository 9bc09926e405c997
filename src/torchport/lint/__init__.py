"""`lint` and `fix`. They read source text and never import torch or the code that they check."""
