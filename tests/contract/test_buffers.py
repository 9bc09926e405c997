"""What `run` assumes of a Mac's buffers and attention kernels."""

import pytest
import torch

from torchport.core.releases import release_of

RELEASE = release_of(torch.__version__)


def test_one_buffer_holds_less_than_the_working_set():
    with pytest.raises(RuntimeError, match="Invalid buffer size"):
        torch.empty(int(torch.mps.recommended_max_memory() * 0.85), dtype=torch.uint8, device="mps")


@pytest.mark.skipif(RELEASE == (2, 12) or RELEASE >= (2, 16), reason="no wheel was read, or all is fused")
@pytest.mark.parametrize("size", [8, 64])
def test_only_attention_that_holds_its_scores_returns_them(size):
    query, key = (torch.ones(1, 1, length, size, device="mps") for length in (9, 11))
    scores = torch.ops.aten._scaled_dot_product_attention_math_for_mps(query, key, key)[1]
    is_fused = size == 64 and RELEASE >= (2, 13)
    assert (scores is None or scores.size(-1) != 11) == is_fused
