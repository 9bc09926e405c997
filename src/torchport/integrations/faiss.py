"""faiss 1.x without a GPU: a program that sees CUDA moves its index there, and gets one on the CPU."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torchport.core.runtime import Runtime
from torchport.removed.records import Process

Function = Callable[..., Any]
_OPTIONS = (
    *("GpuClonerOptions", "GpuMultipleClonerOptions", "GpuIndexConfig", "GpuIndexFlatConfig"),
    *("GpuIndexIVFFlatConfig", "GpuIndexIVFPQConfig"),
)
_HALF_PRECISION = ("useFloat16", "useFloat16CoarseQuantizer", "useFloat16LookupTables")


class _Options:
    """They tune a GPU's index. The program sets any that it likes."""


class _Resources:
    """There is no GPU memory or stream to manage."""

    def _ignore(self, *args: Any) -> None:
        """It would change only speed and memory use."""

    setTempMemory = setTempMemoryFraction = noTempMemory = setPinnedMemory = setLogMemoryAllocations = _ignore
    setDefaultStream = setDefaultNullStreamAllDevices = syncDefaultStreamCurrentDevice = _ignore


class _ResourcesVector(list[_Resources]):
    push_back = list.append


def index_on_cpu(runtime: Process, faiss: Any) -> None:
    if not hasattr(faiss, "get_num_gpus") or faiss.get_num_gpus():
        return
    events = runtime.events
    uses = events.substitution("faiss on the GPU", "the CPU", "slower", "library-patch")

    def use(*options: Any) -> None:
        uses.hit()
        if any(getattr(each, name, False) for each in options for name in _HALF_PRECISION):
            events.substitution("faiss's float16 on the GPU", "float32", "differs", "library-patch").hit()

    def copy(index: Any, *options: Any) -> Any:
        """The program may go on using the original."""
        use(*options)
        return (faiss.clone_binary_index if isinstance(index, faiss.IndexBinary) else faiss.clone_index)(index)

    def flat(resources: Any, d: Any, metric: Any = faiss.METRIC_L2, config: Any = None) -> Any:
        if isinstance(d, faiss.Index):
            return copy(d, metric, config)
        use(config)
        return faiss.IndexFlat(d, metric)

    def inverted(kind: Function, count: int) -> Function:
        """A coarse quantizer may come before the dimension. After it come `count` numbers, the metric and options."""

        def create(resources: Any, d: Any, *rest: Any) -> Any:
            use(*rest)
            quantizer = None
            if isinstance(d, faiss.Index):
                if len(rest) <= count:
                    return copy(d)
                quantizer, d, rest = d, rest[0], rest[1:]
            metric = rest[count] if len(rest) > count else faiss.METRIC_L2
            return kind(faiss.IndexFlat(d, metric) if quantizer is None else quantizer, d, *rest[:count], metric)

        return create

    names = {
        **dict.fromkeys(_OPTIONS, _Options),
        "StandardGpuResources": _Resources,
        "GpuResourcesVector": _ResourcesVector,
        "GpuIndexFlat": flat,
        "GpuIndexFlatL2": lambda resources, d, config=None: flat(resources, d, faiss.METRIC_L2, config),
        "GpuIndexFlatIP": lambda resources, d, config=None: flat(resources, d, faiss.METRIC_INNER_PRODUCT, config),
        "GpuIndexIVFFlat": inverted(faiss.IndexIVFFlat, 1),
        "GpuIndexIVFPQ": inverted(faiss.IndexIVFPQ, 3),
        "GpuParameterSpace": faiss.ParameterSpace,
        "index_cpu_to_gpu": lambda provider, device, index, options=None: copy(index, options),
        "index_cpu_to_gpu_multiple": lambda provider, devices, index, options=None: copy(index, options),
        "index_cpu_to_gpu_multiple_py": lambda resources, index, co=None, gpus=None: copy(index, co),
        "index_cpu_to_gpus_list": lambda index, co=None, gpus=None, ngpu=-1: copy(index, co),
        "index_cpu_to_all_gpus": lambda index, co=None, ngpu=-1: copy(index, co),
        "index_gpu_to_cpu": copy,
        "knn_gpu": _knn_gpu(faiss),
    }
    for name, value in names.items():
        runtime.ledger.set(faiss, name, value)

    def without_gpus(original: Function) -> Function:
        @functools.wraps(original)
        def initialize(self: Any, *args: Any, gpu: Any = False, **kwargs: Any) -> None:
            if gpu:
                use()
            original(self, *args, **kwargs)

        return initialize

    runtime.ledger.set(faiss.Kmeans, "__init__", without_gpus(faiss.Kmeans.__init__))


def _knn_gpu(faiss: Any) -> Function:
    def knn_gpu(res: Any, xq: Any, xb: Any, k: int, *rest: Any, **options: Any) -> Any:
        options.update(zip(("D", "I", "metric"), rest, strict=False))
        index = faiss.GpuIndexFlat(res, xb.shape[1], options.get("metric", faiss.METRIC_L2))
        index.metric_arg = options.get("metric_arg", 0)
        index.add(xb)
        return index.search(xq, k, D=options.get("D"), I=options.get("I"))

    return knn_gpu


def stage_tensors(runtime: Runtime, torch_utils: ModuleType) -> None:
    """`faiss.contrib.torch_utils` lets an index take tensors, but those on a GPU only if the index is there too."""
    import torch

    faiss = torch_utils.faiss
    if faiss.get_num_gpus():
        return
    trips = runtime.events.substitution(
        "device tensors given to faiss", "copies on the host", "slower", "library-patch"
    )

    def through_host(original: Function) -> Function:
        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            given = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
            copies = {id(each): each.detach().cpu() for each in given}
            on_device = [each for each in given if each.device.type != "cpu"]
            if not on_device:
                return original(*args, **kwargs)
            trips.hit()
            keywords = {name: copies.get(id(each), each) for name, each in kwargs.items()}
            result = original(*(copies.get(id(each), each) for each in args), **keywords)
            outputs = {id(copies[id(each)]): each for each in given}

            def back(value: Any) -> Any:
                if id(value) in outputs:  # the program gave the tensor to write into
                    return outputs[id(value)].copy_(value)
                return value.to(on_device[0].device) if isinstance(value, torch.Tensor) else value

            return tuple(map(back, result)) if isinstance(result, tuple) else back(result)

        return call

    runtime.ledger.set(faiss, "knn_gpu", _knn_gpu(faiss))  # torch_utils has put in its own
    runtime.truthful.add(torch_utils.__name__)  # on the CPU as the device, its tensors need no copy
    for index in {each for each in vars(faiss).values() if isinstance(each, type)}:
        for name, method in list(vars(index).items()):
            if getattr(method, "__module__", None) == torch_utils.__name__:
                runtime.ledger.set(index, name, through_host(method))
