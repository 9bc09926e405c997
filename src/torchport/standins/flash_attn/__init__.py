"""The stand-ins for flash_attn and for FlashAttention 3."""
