"""Finding the tensors among an op's nested arguments or results."""

from typing import Any

import torch

from torchport.core.internals.redirect import private


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in private.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
