"""`torch.cuda` and `torch.mps` on another device."""
