"""Private names that libraries call, and that torchport therefore has to supply."""

from torchport.core.internals import Internals

private = Internals(
    bindings="torch:_C",
    storage_at_address="torch._C:_construct_storage_from_data_pointer",
)

TENSOR_FROM_STORAGE = "_construct_CUDA_Tensor_From_Storage_And_Metadata"  # only in CUDA builds
