"""What every part shares. Nothing here imports another part of torchport."""
