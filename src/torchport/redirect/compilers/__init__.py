"""torch.compile and TorchScript."""
