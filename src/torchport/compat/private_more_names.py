"""More entries for the table in private_names.py: those that several GPUs need."""

from torchport.compat.private_names import _PATHS

NAMES = {
    "torch.nn.parallel._functions": "Broadcast Gather ReduceAddCoalesced Scatter",
    "torch.nn.parallel.replicate": "_broadcast_coalesced_reshape",
    "torch.serialization": "_load _save",
    "torch.testing._comparison": "Pair._fail TensorLikePair._compare_attributes",
    "torch.utils._foreach_utils": "_group_tensors_by_device_and_dtype",
}
_PATHS.update({name: f"{module}:{name}" for module, names in NAMES.items() for name in names.split()})
