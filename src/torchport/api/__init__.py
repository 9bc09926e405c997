"""The functions for library authors; `torchport` exports them."""
