"""The stand-in for causal_conv1d."""
