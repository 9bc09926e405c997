"""Every private name of torch that torchport uses, under torch's own name. No other module spells their paths.

`from torchport.compat.private_names import DispatchKey` looks the name up. A feature's module is imported as the
feature is installed, so a name that this release lacks costs just that feature; see `Runtime.feature`.
"""

from __future__ import annotations

from typing import Any

from torchport.core.errors import MissingInternalError
from torchport.core.imports import locate

NAMES = {
    "torch": """
        UntypedStorage._share_fd_cpu_ UntypedStorage._share_filename_cpu_ _C _TorchCompileInductorWrapper
        _TorchCompileInductorWrapper.__call__ _VF
    """,
    "torch._C": """
        DisableTorchFunction DisableTorchFunctionSubclass DispatchKey DispatchKeySet Generator ScriptModule
        ScriptModule._get_method ScriptModule._method_names TensorBase TensorBase._make_wrapper_subclass
        _BlasBackend _DisableAutocast _DisableFuncTorch _DisableTorchDispatch _EnableTorchFunction
        _ExcludeDispatchKeyGuard _ForceDispatchKeyGuard _GLIBCXX_USE_CXX11_ABI _LinalgBackend
        _RestorePythonTLSSnapshot _SetExcludeDispatchKeyGuard _accelerator_getStream _accelerator_setStream
        _construct_storage_from_data_pointer _current_autograd_node _current_graph_task_id _dispatch_dump
        _dispatch_get_registrations_for_dispatch_key _dispatch_has_kernel_for_dispatch_key _dispatch_key_for_device
        _dispatch_tls_local_exclude_set _dispatch_tls_local_include_set _dispatch_tls_set_dispatch_key_excluded
        _dispatch_tls_set_dispatch_key_included _get_dispatch_stack_at _get_flash_sdp_enabled _get_math_sdp_enabled
        _get_mem_efficient_sdp_enabled _get_sdp_priority_order _jit_script_compile _len_torch_dispatch_stack
        _len_torch_function_stack _parse_dispatch_key _pop_torch_dispatch_stack _push_on_torch_dispatch_stack
        _set_conj _set_default_tensor_type _set_neg _set_sdp_use_math _should_allow_numbers_as_tensors
        _swap_tensor_impl
    """,
    "torch._C._autograd": """
        _get_sequence_nr _saved_tensors_hooks_enable _saved_tensors_hooks_is_enabled _top_saved_tensors_default_hooks
    """,
    "torch._C._distributed_c10d": "_create_work_from_future",
    "torch._C._dynamo.eval_frame": "_FrameAction _FrameExecStrategy set_code_exec_strategy",
    "torch._C._functorch": """
        get_dynamic_layer_stack_depth get_unwrapped is_functorch_wrapped_tensor
        pop_dynamic_layer_stack
    """,
    "torch._C._nn": "_parse_to",
    "torch._VF": "_pack_padded_sequence _pad_packed_sequence norm",
    "torch._decomp": "decomposition_table",
    "torch._dynamo": "graph_break lookup_backend",
    "torch._dynamo.backends.debugging": "boxed_nop",
    "torch._dynamo.guards": "GuardBuilder install_guard",
    "torch._dynamo.output_graph": "OutputGraph.call_user_compiler",
    "torch._dynamo.source": "AttrSource",
    "torch._dynamo.symbolic_convert": "InstructionTranslatorBase.call_function",
    "torch._dynamo.trace_rules": "check",
    "torch._dynamo.utils": "counters",
    "torch._dynamo.variables.base": "VariableTracker",
    "torch._dynamo.variables.constant": "ConstantVariable",
    "torch._dynamo.variables.misc": """
        PythonModuleVariable.getattro_impl PythonModuleVariable.tp_getattro_impl PythonModuleVariable.var_getattr
    """,
    "torch._dynamo.variables.tensor": """
        TensorVariable TensorVariable.call_method TensorVariable.getattro_impl TensorVariable.tp_getattro_impl
        TensorVariable.var_getattr
    """,
    "torch._dynamo.variables.torch": "TorchInGraphFunctionVariable",
    "torch._functorch._aot_autograd.graph_capture": "_create_graph",
    "torch._functorch._aot_autograd.graph_compile": "collect_bw_donated_buffer_idxs",
    "torch._functorch._aot_autograd.schemas": "AOTConfig.__post_init__",
    "torch._functorch.config": "patch",
    "torch._functorch.eager_transforms": "_jvp_with_argnums _vjp_with_argnums grad_and_value_impl",
    "torch._functorch.vmap": "_flat_vmap",
    "torch._inductor.compile_fx": "compile_fx compile_fx_inner",
    "torch._inductor.exc": "InductorError LoweringException",
    "torch._inductor.output_code": "CompiledFxGraph.__call__",
    "torch._library.custom_ops": "_cast",
    "torch._ops": "OpOverload",
    "torch._refs.linalg": "linalg_lu_solve_out_mps mps_lib",
    "torch._subclasses.fake_tensor": "FakeTensor",
    "torch._tensor_str": "_add_suffixes _tensor_str",
    "torch._utils": "_rebuild_tensor",
    "torch.amp.autocast_mode": "_cast",
    "torch.autograd": "_engine_run_backward",
    "torch.autograd.forward_ad": "_current_level",
    "torch.backends.cudnn": "_cudnn",
    "torch.cuda": "_compile_kernel _exchange_device _maybe_exchange_device",
    "torch.cuda.graphs": "_cuda_isCurrentStreamCapturing",
    "torch.cuda.memory": "_dump_snapshot _record_memory_history",
    "torch.cuda.nvtx": "_nvtx",
    "torch.distributed": "ProcessGroup._get_backend ProcessGroup._register_backend",
    "torch.distributed.distributed_c10d": "_NCCL_AVAILABLE _get_group_size_by_name _get_pg_default_device",
    "torch.distributed.tensor._dispatch": "run_dtensor_rng_op",
    "torch.distributed.tensor._random": """
        OffsetBasedRNGTracker._compute_rng_offsets OffsetBasedRNGTracker._distribute_region
    """,
    "torch.jit._builtins": "_get_builtin_table",
    "torch.jit._recursive": "create_script_module_impl",
    "torch.jit._serialization": "load",
    "torch.library": "Library._destroy _cast",
    "torch.mps": "_get_default_mps_generator",
    "torch.nn": "Module._call_impl",
    "torch.nn.attention.flex_attention": "_validate_device",
    "torch.nn.modules.batchnorm": "_BatchNorm",
    "torch.nn.parallel": "DistributedDataParallel._pre_forward",
    "torch.nn.parallel._functions": "Broadcast Gather ReduceAddCoalesced Scatter",
    "torch.nn.parallel.distributed": """
        DistributedDataParallel._check_comm_hook DistributedDataParallel._passing_sync_batchnorm_handle
    """,
    "torch.nn.parallel.replicate": "_broadcast_coalesced_reshape",
    "torch.nn.utils.clip_grad": "_device_has_foreach_support",
    "torch.optim.lr_scheduler": "LRScheduler._update_lr ReduceLROnPlateau._reduce_lr",
    "torch.optim.optimizer": "_get_capturable_supported_devices",
    "torch.overrides": "_get_current_function_mode_stack",
    "torch.profiler.profiler": "_KinetoProfile.__init__",
    "torch.serialization": "_legacy_load _load _maybe_decode_ascii _package_registry _save",
    "torch.testing._comparison": "Pair._fail TensorLikePair._compare_attributes",
    "torch.utils._device": "DeviceContext",
    "torch.utils._foreach_utils": "_group_tensors_by_device_and_dtype",
    "torch.utils._python_dispatch": "TorchDispatchMode _get_current_dispatch_mode_stack",
    "torch.utils._pytree": "tree_leaves",
    "torch.utils.checkpoint": "_get_device_module _infer_device_type get_device_states set_device_states",
    "torch.utils.cpp_extension": "_jit_compile",
    "torch.utils.data._utils.pin_memory": "pin_memory",
    "torch.utils.data.dataloader": "_BaseDataLoaderIter.__init__ _BaseDataLoaderIter.__next__",
}
# "Library._destroy" is also known as "_destroy", and "check" as "trace_rules.check".
_PATHS = {
    key: f"{module}:{name}"
    for module, names in NAMES.items()
    for name in names.split()
    for key in (name, name.rpartition(".")[2], f"{module.rpartition('.')[2]}.{name}")
}


def place(*names: str) -> tuple[Any, str]:
    """The owner and the attribute's name, for patching. Several names are those of different releases."""
    for name in names:
        if (found := locate(_PATHS[name])) is not None:
            return found
    import torch

    raise MissingInternalError(f"torch {torch.__version__} has no {_PATHS[names[0]].replace(':', '.')}")


def current(name: str) -> Any:
    """The value now. An import gives the first value seen, which is wrong for a name that is patched."""
    return getattr(*place(name))


def __getattr__(name: str) -> Any:
    if name not in _PATHS or name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, current(name))
