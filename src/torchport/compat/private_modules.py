"""The private modules of torch that torchport waits for, or recognises on the call stack."""

AOT_GRAPHS = "torch._functorch._aot_autograd.graph_capture"
CUDA_GRAPH_TREES = "torch._inductor.cudagraph_trees"
DYNAMO = "torch._dynamo"
DYNAMO_POLYFILLS = "torch._dynamo.polyfills"
DYNAMO_GRAPHS = "torch._dynamo.output_graph"
DYNAMO_UTILS = "torch._dynamo.utils"
INDUCTOR_DECOMPOSITIONS = "torch._inductor.decomposition"
INDUCTOR_LOWERING = "torch._inductor.lowering"
INDUCTOR_OUTPUT = "torch._inductor.output_code"
# These pass a registration on to `Library.impl`.
LIBRARY_HELPERS = ("torch.library", "torch._library")
NATIVE_OVERRIDES = "torch._native"  # kernels in Triton and the like, which torch puts in front of its own for CUDA
PAGE_LOCKING = "torch.cuda._pin_memory_utils"
# While one of these is on the call stack, the stack of dispatch modes may be set aside or half rebuilt.
MODE_KEEPERS = (
    "torch._dynamo",
    "torch._functorch",
    "torch._inductor",
    "torch._ops",
    "torch._subclasses",
    "torch.fx",
    "torch.utils._python_dispatch",
)
# The parts of torch.distributed that take different paths for a GPU's tensors and for the host's.
SHARDING = tuple(
    f"torch.distributed.{name}"
    for name in """
        _composable _shard _state_dict_utils algorithms checkpoint device_mesh fsdp optim pipelining tensor
    """.split()  # noqa: SIM905
)
SHARDING_ON_THE_REAL_DEVICE = (
    "torch.distributed.checkpoint.filesystem",  # it would mix torch.cuda with the real device's module
    "torch.distributed.tensor._decompositions",  # its dispatch mode sees only meta tensors
    "torch.distributed.tensor._dispatch",  # it would call a random op that needs CUDA
)
# The module of the functions that remain only to raise "is now removed".
STUB_MODULE = "torch._linalg_utils"
