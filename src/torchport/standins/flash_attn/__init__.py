"""The stand-in for flash_attn."""
