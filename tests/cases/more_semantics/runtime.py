"""Graphs, streams, memory, registrations, subclasses and tracing."""
import contextlib
import gc
import threading
import weakref

import torch
import torch.fx.experimental.proxy_tensor
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


def captured(work):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()
    return graph, result


def case_replay_writes_a_cache_at_a_moving_position():
    cache, position = torch.zeros(4, device="cuda"), torch.zeros(1, dtype=torch.long, device="cuda")

    def step():
        cache.index_copy_(0, position, position.float() + 1)
        position.add_(1)

    graph, _ = captured(step)
    graph.replay()
    graph.replay()
    assert cache.tolist() == [1, 2, 3, 0]


def case_replay_updates_a_view_of_its_output():
    x = torch.ones(4, device="cuda")
    graph, y = captured(lambda: (x * 2).view(2, 2).t())
    row = y[1]
    x.copy_(torch.arange(4.0))
    graph.replay()
    assert row.tolist() == [2, 6]


def case_replay_keeps_the_captured_host_scalar():
    x, scale = torch.ones(2, device="cuda"), torch.tensor(2.0)
    graph, y = captured(lambda: x * scale)
    scale.fill_(5)
    graph.replay()
    assert y.tolist() == [2, 2]


def case_replay_reads_the_old_memory_of_a_rebound_parameter():
    w = nn.Parameter(torch.ones(2, device="cuda"), requires_grad=False)
    old = w.data
    graph, y = captured(lambda: w * 2)
    w.data = torch.zeros(2, device="cuda")
    old.add_(1)
    graph.replay()
    assert y.tolist() == [4, 4]


def case_second_graph_reads_the_output_of_the_first():
    x = torch.ones(2, device="cuda")
    first, hidden = captured(lambda: x + 1)
    second, y = captured(lambda: hidden * 10)
    x.fill_(4)
    first.replay()
    second.replay()
    assert y.tolist() == [50, 50]


def case_replay_ignores_the_callers_autocast():
    x = torch.full((1, 1), 1.0001, device="cuda")
    graph, y = captured(lambda: x @ x)
    with torch.autocast("cuda"):
        graph.replay()
    assert y.item() > 1.0001


def case_graph_captured_in_inference_mode_replays_outside():
    x = torch.ones(2, device="cuda")
    with torch.inference_mode():
        graph, y = captured(lambda: (x * 2).add_(1))
    x.fill_(3)
    graph.replay()
    assert y.tolist() == [7, 7]


def case_replay_gives_fresh_noise():
    graph, y = captured(lambda: torch.randn(16, device="cuda"))
    graph.replay()
    first = y.cpu()
    graph.replay()
    assert not torch.equal(first, y.cpu())


def case_current_stream_is_per_thread():
    seen = []
    with torch.cuda.stream(torch.cuda.Stream()):
        thread = threading.Thread(target=lambda: seen.append(torch.cuda.current_stream()))
        thread.start()
        thread.join()
        assert seen == [torch.cuda.default_stream()] != [torch.cuda.current_stream()]


def case_host_tensors_are_not_counted_as_gpu_memory():
    x = torch.ones(2**20, device="cuda")
    before = torch.cuda.memory_allocated()
    host = x.cpu() * 2
    assert torch.cuda.memory_allocated() == before and host.numel()


def case_result_is_counted_and_freed():
    x = torch.ones(2**20, device="cuda")
    before = torch.cuda.memory_allocated()
    y = x * 2
    assert torch.cuda.memory_allocated() - before == 2**22
    del y
    assert torch.cuda.memory_allocated() == before


def case_tensors_die_without_the_collector():
    gc.disable()
    try:
        references = [weakref.ref(torch.ones(2).to("cuda", dtype) * 2) for dtype in (torch.float32, torch.float64)]
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def case_huge_result_is_out_of_memory():
    column = torch.ones(2**20, 1, device="cuda")
    try:
        column * column.t()
    except torch.cuda.OutOfMemoryError as error:
        assert "out of memory" in str(error)
    else:
        raise AssertionError("no error")


def case_op_picks_its_kernel_by_the_side_of_a_result():
    library = torch.library.Library("more_semantics_sides", "DEF")
    library.define("which(Tensor x) -> Tensor")
    library.impl("which", lambda x: x + 1, "CPU")
    library.impl("which", lambda x: x + 100, "CUDA")
    which, x = torch.ops.more_semantics_sides.which, torch.zeros(1, device="cuda") * 2
    assert [which(t).item() for t in (x, x.cpu() * 2, x.double())] == [100, 1, 100]


def case_op_with_a_device_argument():
    @torch.library.custom_op("more_semantics::filled", mutates_args=(), device_types="cuda")
    def filled(size: int, device: torch.device) -> torch.Tensor:
        return torch.full((size,), 3.0, device=device)

    y = filled(2, torch.device("cuda"))
    assert y.is_cuda and y.tolist() == [3, 3]


def case_dispatch_mode_sees_gpu_arguments():
    seen = []

    class Sides(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **(kwargs or {}))
            seen.append(result.is_cuda)
            return result

    gpu, host = torch.ones(2, device="cuda"), torch.ones(2)
    with Sides():
        gpu.sin()
        host.sin()
    assert seen == [True, False]


def case_parameter_subclass_keeps_its_attributes_in_double():
    class Tagged(nn.Parameter):
        pass

    layer = nn.Linear(2, 2)
    layer.weight = weight = Tagged(torch.ones(2, 2))
    weight.no_decay = True
    layer.cuda().double()
    assert layer.weight is weight and isinstance(weight, Tagged) and weight.no_decay and weight.is_cuda
    assert layer(torch.ones(2, device="cuda").double()).dtype == torch.float64


def case_quantised_wrapper_as_a_weight():
    class Scaled(torch.Tensor):
        def __new__(cls, codes, scale):
            return torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=torch.float32, device=codes.device)

        def __init__(self, codes, scale):
            self.codes, self.scale = codes, scale

        __torch_function__ = torch._C._disabled_torch_function_impl

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return func(*tree_map_only(Scaled, lambda t: t.codes * t.scale, args), **(kwargs or {}))

    weight = Scaled(torch.ones(2, 2, dtype=torch.int8, device="cuda"), 0.5)
    y = nn.functional.linear(torch.ones(1, 2, device="cuda"), weight)
    assert weight.is_cuda and y.is_cuda and y.tolist() == [[1, 1]]


def case_compiled_function_returns_both_sides():
    both = torch.compile(lambda x: (x * 2, (x * 3).cpu()), backend="aot_eager")
    gpu, host = both(torch.ones(2, device="cuda"))
    assert gpu.cuda() is gpu and host.cpu() is host


def case_compiled_branch_follows_each_input():
    function = torch.compile(lambda x: x + (100 if x.is_cuda else 1), backend="aot_eager")
    assert [function(torch.zeros(1, device=d)).item() for d in ("cuda", "cpu", "cuda")] == [100, 1, 100]


def case_traced_graph_with_device_of_input():
    graph = torch.fx.experimental.proxy_tensor.make_fx(lambda x: x + torch.ones(2, device=x.device))
    y = graph(torch.ones(2, device="cuda"))(torch.zeros(2, device="cuda"))
    assert y.cuda() is y and y.tolist() == [1, 1]


def case_default_device_leaves_arrays_and_named_hosts_alone():
    import numpy as np

    with torch.device("cuda"):
        made = [torch.from_numpy(np.ones(2)), torch.ones(2, device="cpu"), torch.as_tensor(np.ones(2)), torch.ones(2) * 2]
    assert [t.is_cuda for t in made] == [False, False, True, True]


def case_meta_model_emptied_onto_gpu_is_initialised():
    with torch.device("meta"):
        layer = nn.Linear(2, 2)
    layer.to_empty(device="cuda")
    nn.init.ones_(layer.weight.cuda())
    assert layer.weight.tolist() == [[1, 1], [1, 1]]


def case_array_conversion_falls_back_to_a_download():
    x = torch.ones(2, device="cuda") * 2
    array = None
    with contextlib.suppress(TypeError):
        array = x.numpy()
    if array is None:
        array = x.cpu().numpy()
    array[:] = 0
    assert x.tolist() == [2, 2]
