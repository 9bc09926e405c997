"""Names that torch has removed since 1.13."""

from __future__ import annotations

from torchport.removed.records import Names, moved

TORCH_NAMES: Names = {
    "torch.jit": {  # 2.16
        **moved("torch.jit._script", "script script_method interface"),
        **moved("torch.jit._trace", "trace trace_module"),
        **moved("torch.jit._serialization", "save load"),
        **moved("torch.jit._async", "fork wait"),
        **moved("torch.jit._freeze", "freeze optimize_for_inference"),
        **moved("torch.jit._fuser", "set_fusion_strategy"),
    },
}
