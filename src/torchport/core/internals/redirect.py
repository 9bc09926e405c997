"""Private names needed to translate devices and to stand in for `torch.cuda` and `torch.mps`."""

from typing import Any

from torchport.core.internals import Internals

private = Internals(
    # placement
    TensorBase="torch._C:TensorBase",
    DeviceContext="torch.utils._device:DeviceContext",
    function_modes="torch.overrides:_get_current_function_mode_stack",
    function_mode_count="torch._C:_len_torch_function_stack",
    registrations="torch._C:_dispatch_get_registrations_for_dispatch_key",
    has_kernel="torch._C:_dispatch_has_kernel_for_dispatch_key",
    parse_to="torch._C._nn:_parse_to",
    without_torch_function="torch._C:DisableTorchFunction",
    # mixed precision
    amp_cast="torch.amp.autocast_mode:_cast",
    destroy_library="torch.library:Library._destroy",
    DispatchKey="torch._C:DispatchKey",
    DispatchKeySet="torch._C:DispatchKeySet",
    excluding_keys="torch._C:_ExcludeDispatchKeyGuard",
    # random numbers
    Generator="torch._C:Generator",
    functional_builtins="torch:_VF",
    mps_generator="torch.mps:_get_default_mps_generator",
    checkpoint_device_type="torch.utils.checkpoint:_infer_device_type",
    checkpoint_device_module="torch.utils.checkpoint:_get_device_module",
    checkpoint_get_states="torch.utils.checkpoint:get_device_states",
    checkpoint_set_states="torch.utils.checkpoint:set_device_states",
    # data loading
    loader_start="torch.utils.data.dataloader:_BaseDataLoaderIter.__init__",
    loader_next="torch.utils.data.dataloader:_BaseDataLoaderIter.__next__",
    pin_batch="torch.utils.data._utils.pin_memory:pin_memory",
    # checkpoints
    storage_locations="torch.serialization:_package_registry",
    decode_location="torch.serialization:_maybe_decode_ascii",
    # graphs
    DispatchMode="torch.utils._python_dispatch:TorchDispatchMode",
    tree_map="torch.utils._pytree:tree_map",
    tree_leaves="torch.utils._pytree:tree_leaves",
    tree_map_only="torch.utils._pytree:tree_map_only",
    # switches and tools
    LinalgBackend="torch._C:_LinalgBackend",
    BlasBackend="torch._C:_BlasBackend",
    set_math_attention="torch._C:_set_sdp_use_math",
    get_math_attention="torch._C:_get_math_sdp_enabled",
    capturable_devices="torch.optim.optimizer:_get_capturable_supported_devices",
    foreach_is_possible="torch.nn.utils.clip_grad:_device_has_foreach_support",
    record_memory_history="torch.cuda.memory:_record_memory_history",
    dump_memory_snapshot="torch.cuda.memory:_dump_snapshot",
    nvtx_backend="torch.cuda.nvtx:_nvtx",
    profiler_start="torch.profiler.profiler:_KinetoProfile.__init__",
    # distributed
    work_from_future="torch._C._distributed_c10d:_create_work_from_future",
    get_backend="torch.distributed:ProcessGroup._get_backend",
    register_backend="torch.distributed:ProcessGroup._register_backend",
    check_sync_norm="torch.nn.parallel.distributed:DistributedDataParallel._passing_sync_batchnorm_handle",
    BatchNorm="torch.nn.modules.batchnorm:_BatchNorm",
    # torch.compile
    traced_call="torch._dynamo.symbolic_convert:InstructionTranslatorBase.call_function",
    traced_attribute=(
        "torch._dynamo.variables.tensor:TensorVariable.tp_getattro_impl "
        "torch._dynamo.variables.tensor:TensorVariable.getattro_impl "
        "torch._dynamo.variables.tensor:TensorVariable.var_getattr"
    ),
    traced_method="torch._dynamo.variables.tensor:TensorVariable.call_method",
    traced_module_attribute=(
        "torch._dynamo.variables.misc:PythonModuleVariable.tp_getattro_impl "
        "torch._dynamo.variables.misc:PythonModuleVariable.getattro_impl "
        "torch._dynamo.variables.misc:PythonModuleVariable.var_getattr"
    ),
    TensorVariable="torch._dynamo.variables.tensor:TensorVariable",
    VariableTracker="torch._dynamo.variables.base:VariableTracker",
    ConstantVariable="torch._dynamo.variables.constant:ConstantVariable",
    InGraphFunction="torch._dynamo.variables.torch:TorchInGraphFunctionVariable",
    AttrSource="torch._dynamo.source:AttrSource",
    GuardBuilder="torch._dynamo.guards:GuardBuilder",
    install_guard="torch._dynamo.guards:install_guard",
    skips_frame="torch._dynamo.trace_rules:check",
    graph_break="torch._dynamo:graph_break",
    inductor_compile="torch:_TorchCompileInductorWrapper.__call__",
    # TorchScript
    script_function="torch._C:_jit_script_compile",
    script_methods="torch.jit._recursive:create_script_module_impl",
    load_script="torch.jit._serialization:load",
    CompiledModule="torch._C:ScriptModule",
    method_names="torch._C:ScriptModule._method_names",
    get_method="torch._C:ScriptModule._get_method",
)

TRACING_NAMES = (
    "TensorVariable",
    "VariableTracker",
    "ConstantVariable",
    "InGraphFunction",
    "AttrSource",
    "GuardBuilder",
    "install_guard",
    "graph_break",
)
DYNAMO = "torch._dynamo"
DYNAMO_POLYFILLS = "torch._dynamo.polyfills"


def torch_default_device() -> Any:
    """The device of this thread's `torch.set_default_device` or `with torch.device(...)`, if there is one."""
    if not private.function_mode_count():
        return None
    return next(
        (mode.device for mode in private.function_modes()[::-1] if isinstance(mode, private.DeviceContext)), None
    )


def compiled_part(script_module: Any) -> Any:
    return script_module._c


def as_started(device_module: Any) -> Any:
    """What activation checkpointing needs to see before it saves a device's random state."""
    return type(
        "StartedDevice", (), {"_initialized": True, "__getattr__": lambda _, name: getattr(device_module, name)}
    )()


def enable_autocast_block(block: Any, enabled: bool) -> None:
    block._enabled = enabled
