"""One record for each removed name. tools/removed_names.py lists the candidates.

A comment gives the release that removed a name. Where the installed release still has it, the record does nothing.
"""

from __future__ import annotations

from torchport.removed.records import Names, moved, renamed


class Catalog:
    def __init__(self, names: Names, modules: Names) -> None:
        self.names = names  # of modules that exist; "module:Class" for a class
        self.modules = modules  # that are gone altogether; the name "*" stands for all the names of its source


WITHOUT_TORCH = Catalog(
    names={
        "numpy": {
            # 1.24
            **moved("builtins", "bool complex float int object str"),
            **renamed("builtins", long="int", unicode="str"),
            **renamed("numpy", typeDict="sctypeDict"),
            "warnings": "warnings",
            # 2.0
            "math": "math",
            **renamed("numpy", Inf="inf", Infinity="inf", infty="inf", PINF="inf", NaN="nan", NAN="nan"),
            **renamed("numpy", float_="float64", longfloat="longdouble", string_="bytes_", unicode_="str_"),
            **renamed("numpy", complex_="complex128", cfloat="complex128", singlecomplex="complex64"),
            **renamed("numpy", longcomplex="clongdouble", clongfloat="clongdouble"),
            **renamed("numpy", bool8="bool_", int0="intp", uint0="uintp", object0="object_"),
            **renamed("numpy", str0="str_", bytes0="bytes_", void0="void"),
            **renamed("numpy", product="prod", cumproduct="cumprod", alltrue="all", sometrue="any"),
            **renamed("numpy", round_="round", mat="asmatrix"),
            **moved("numpy.exceptions", "AxisError ComplexWarning RankWarning TooHardError"),
            **moved("numpy.exceptions", "ModuleDeprecationWarning VisibleDeprecationWarning"),
            **moved("numpy.lib.npyio", "DataSource"),
            **moved("numpy.lib.array_utils", "byte_bounds"),
            **moved(".numpy_values", "NINF NZERO PZERO asfarray issubclass_ msort sctypes"),
            # 2.4
            **renamed("numpy", trapz="trapezoid"),
            **moved(".numpy_values", "in1d"),
            # 2.5
            **renamed("numpy", row_stack="vstack"),
            **moved("numpy.char", "chararray"),
        },
        "numpy.lib": moved("numpy", "pad"),  # 2.0
    },
    modules={
        "numpy.lib.arraypad": moved("numpy", "pad"),  # 2.0, as are the next three
        "numpy.lib.function_base": {"*": "numpy.lib._function_base_impl"},
        "numpy.lib.shape_base": {"*": "numpy.lib._shape_base_impl"},
        "numpy.lib.type_check": {"*": "numpy.lib._type_check_impl"},
        "pkg_resources": {  # setuptools 82
            **moved(".distributions", "packaging parse_version parse_requirements Requirement"),
            **moved(".distributions", "get_distribution require working_set iter_entry_points"),
            **moved(".distributions", "DistributionNotFound ResolutionError VersionConflict"),
            **moved(".resources", "resource_exists resource_filename resource_isdir resource_listdir"),
            **moved(".resources", "resource_stream resource_string"),
            **moved(".namespaces", "declare_namespace"),
        },
    },
)

_ACCUMULATE = renamed("itertools", _accumulate="accumulate")
_STRING_CLASSES = moved(".torch_values", "string_classes")
# Not efficientnet, whose files were replaced.
_MODEL_FAMILIES = (
    "alexnet densenet googlenet inception mobilenetv2 mobilenetv3 regnet resnet squeezenet vgg vision_transformer"
)

WITH_TORCH = Catalog(
    names={
        "torch": {"_six": "torch._six"},  # 2.0
        "torch.jit": {  # 2.16
            **moved("torch.jit._script", "script script_method interface"),
            **moved("torch.jit._trace", "trace trace_module"),
            **moved("torch.jit._serialization", "save load"),
            **moved("torch.jit._async", "fork wait"),
            **moved("torch.jit._freeze", "freeze optimize_for_inference"),
            **moved("torch.jit._fuser", "set_fusion_strategy"),
        },
        # The rest of torch's went between 2.0 and 2.9, unless a comment says otherwise.
        "torch._utils": _ACCUMULATE,
        "torch.cuda.amp.grad_scaler": moved(
            "torch.amp.grad_scaler", "OptState _MultiDeviceReplicator _refresh_per_optimizer_state"
        ),
        "torch.distributed.elastic.agent.server.api": renamed(
            "torch.distributed.elastic.agent.server.api", log="logger"
        ),
        "torch.nn.utils.clip_grad": moved("math", "inf"),
        "torch.optim.optimizer": {
            "container_abcs": "collections.abc",
            **renamed("torch.optim.optimizer", params_t="ParamsT"),
        },
        "torch.optim.sgd": moved("torch.optim.optimizer", "required"),
        "torch.serialization": renamed("torch.types", FILE_LIKE="FileLike"),
        "torch.utils.data._utils.collate": _STRING_CLASSES,
        "torch.utils.data.dataloader": {**_STRING_CLASSES, **renamed("torch.utils.data.dataloader", T_co="_T_co")},
        "torch.utils.data.dataset": {**_ACCUMULATE, **renamed("torch.utils.data.dataset", T="_T", T_co="_T_co")},
        "torch.utils.data.distributed": renamed("torch.utils.data.distributed", T_co="_T_co"),
        "torch.utils.data.sampler": renamed("torch.utils.data.sampler", T_co="_T_co"),
        "torch.optim.lr_scheduler:LRScheduler": moved(".schedulers", "print_lr verbose"),
        "torch.optim.lr_scheduler:ReduceLROnPlateau": renamed(  # by 2.16
            "torch.optim.lr_scheduler", is_better="ReduceLROnPlateau._is_better"
        ),
        "torch.autograd.profiler_util:FunctionEventAvg": moved(
            ".torch_values", "cuda_time_total self_cuda_time_total cuda_memory_usage self_cuda_memory_usage"
        ),
        "torchvision.transforms": {  # 0.17
            "functional_pil": "torchvision.transforms.functional_pil",
            "functional_tensor": "torchvision.transforms.functional_tensor",
        },
        **{  # 0.15
            f"torchvision.models.{family}": {"model_urls": f".model_urls:{family}"}
            for family in _MODEL_FAMILIES.split()
        },
    },
    modules={
        "torch._six": {  # 2.0; container_abcs, int_classes and PY3 had gone in 1.9
            "container_abcs": "collections.abc",
            **moved("math", "inf nan"),
            **renamed("builtins", int_classes="int"),
            **moved(".torch_values", "PY2 PY3 PY37 string_classes"),
        },
        "torchvision.models.utils": moved("torch.hub", "load_state_dict_from_url"),  # 0.11
        "torchvision.transforms.functional_pil": {"*": "torchvision.transforms._functional_pil"},  # 0.17
        "torchvision.transforms.functional_tensor": {"*": "torchvision.transforms._functional_tensor"},  # 0.17
    },
)
