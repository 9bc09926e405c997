"""Checking what torch.compile made of a graph against the same graph, run op by op."""
