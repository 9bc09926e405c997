"""What host code asks of Triton. Where the real one is installed, these tests use its classes."""

import importlib.util
import pickle
import re
from pathlib import Path

import pytest
import torch

from torchport.core.errors import NotPortableError
from torchport.core.runtime import Runtime
from torchport.kernels.triton.engine.errors import CompileTimeAssertionFailure
from torchport.report.terminal import summary


def test_a_kernel_runs_and_is_a_row_with_its_time(target, program):
    sample, x = program(), torch.zeros(7, device="cuda")
    sample.add[sample.grid](x, 2.0, n=6, num_warps=8)
    sample.add[0,](x, 2.0, 6)
    assert x.tolist() == [2] * 6 + [0]
    report = {"device": target, **Runtime.active.events.as_json()}
    (row,) = [row for row in report["substitutions"] if row["code"] == "triton-kernel"]
    assert (row["count"], row["file"]) == (2, __file__) and row["seconds"] > 0
    assert re.search(r"Kernels, slowest first:\n +[\d.]+ s +2x  the Triton kernel add", summary(report, quiet=False))


@pytest.mark.parametrize(
    ("grid", "args", "kwargs", "problem"),
    [
        ((1,), (1,), {}, "missing a required argument: 'n'"),
        ((1,), (1, 2, 4, 5), {}, "too many positional"),
        ((1,), (1, 2), {"n": 2}, "multiple values"),
        ((1,), (1, 2), {"num_wraps": 2}, "num_wraps"),
        *[(grid, (1, 2), {}, "one to three sizes") for grid in (1, (), (1.0,), (-1,), (1, 1, 1, 1))],
    ],
)
def test_a_wrong_launch_names_the_kernel(on_mps, program, grid, args, kwargs, problem):
    with pytest.raises((TypeError, ValueError), match=f"Triton kernel add .*{problem}"):
        program().add[grid](torch.zeros(4, device="cuda"), *args, **kwargs)


def test_a_cuda_graph_repeats_a_launch_on_the_data_of_the_time(target, program):
    sample = program("""
        @triton.jit
        def count_up(x):
            for _ in range(tl.load(x)):
                tl.atomic_add(x + 1, 1)
    """)
    x, graph = torch.tensor([1, 0], device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        sample.count_up[1,](x)
    x[0] = 3
    graph.replay()
    assert x.tolist() == [3, 3]


def test_an_argument_of_one_is_a_constant_unless_the_kernel_says_otherwise(on_mps, program):
    sample = program("""
        @triton.jit(do_not_specialize=["b", 3])
        def halve(out, a, b, c, d: tl.int32, e):
            tl.store(out, (a - 8) // 2)
            tl.store(out + 1, (b - 8) // 2 + (c - 8) // 2 + (d - 8) // 2 + (e.to(tl.int32) - 8) // 2)
    """)
    sample.halve[1,](out := torch.zeros(2, device="cuda"), 1, 1, 1, 1, 1)
    assert out.tolist() == [-4, 4 * -3]


TUNED = """
    hooks = []
    configs = [triton.Config({"BLOCK": n}, pre_hook=lambda meta: hooks.append(meta["BLOCK"])) for n in (2, 4, 8)]
    derived = triton.heuristics({"amount": lambda meta: meta["BLOCK"]})(add)
    tuned = triton.autotune(configs, ["n"], reset_to_zero=["x"])(derived)
"""


def test_autotune_runs_the_first_valid_configuration_once(on_mps, program):
    sample, x = program(TUNED), torch.ones(5, device="cuda")
    sample.tuned[sample.grid](x, n=5)
    assert x.tolist() == [4] * 5  # zeroed, as after Triton's timing
    sample.tuned[sample.grid](x, n=5)
    assert x.tolist() == [8] * 5 and sample.hooks == [2, 4, 4] and sample.tuned.best_config.kwargs == {"BLOCK": 4}


def test_autotune_prunes_for_each_key(on_mps, program):
    sample = program("""
        def prune(configs, arguments, **kwargs):
            return [config for config in configs if config.kwargs["BLOCK"] >= arguments["n"]]
        configs = [triton.Config({"BLOCK": block}) for block in (4, 8)]
        tuned = triton.autotune(configs, ["n"], {"early_config_prune": prune})(add)
    """)
    x = torch.zeros(8, device="cuda")
    for n in (3, 8, 3):
        sample.tuned[1,](x, 1, n)
    assert x.tolist() == [3] * 3 + [1] * 5


def test_autotune_does_not_repeat_a_launch_that_has_written(on_mps, program):
    sample = program("""
        @triton.autotune([triton.Config({"BLOCK": block}) for block in (2, 4)], [])
        @triton.jit
        def late(x, BLOCK: tl.constexpr):
            tl.atomic_add(x, 1)
            tl.static_assert(BLOCK > 2)
    """)
    with pytest.raises(CompileTimeAssertionFailure):
        sample.late[1,](torch.zeros(1, device="cuda"))


def test_a_warmed_up_kernel_keeps_its_constants(on_mps, program):
    x = torch.zeros(8, device="cuda")
    compiled = program().add.warmup(torch.float32, 1.0, 8, BLOCK=4, grid=(1,))
    compiled[1, 1, 1](x, 1.0, 8, 8)
    compiled[2, 1, 1](x, 2.0, 8)
    assert x.tolist() == [3] * 4 + [2] * 4
    with pytest.raises(NotPortableError, match="no assembly"):
        compiled.asm["ptx"]


def test_an_edit_to_a_kernels_source_takes_effect(on_mps, program):
    sample, x = program(), torch.ones(4, device="cuda")
    edited = sample.triton.JITFunction(sample.add.fn)
    edited._unsafe_update_src(edited.src.replace("+ amount", "* amount"))
    edited[1,](x, 5, 4)
    sample.add[1,](x, 2, 4)
    assert x.tolist() == [7] * 4


def test_only_code_that_launches_kernels_sees_many_multiprocessors(on_mps, program):
    sample = program("""
        active = triton.runtime.driver.active
        counts = {torch.cuda.get_device_properties(0).multi_processor_count,
                  active.utils.get_device_properties(0)["multiprocessor_count"]}
        target = active.get_current_target()
    """)
    assert sample.counts == {1024} and torch.cuda.get_device_properties(0).multi_processor_count < 1024
    assert (sample.target.backend, sample.target.arch) == ("cuda", 80)


def test_timing_waits_and_summarises(on_mps, program):
    testing, calls = program().triton.testing, []
    times = testing.do_bench(lambda: calls.append(1), warmup=0, rep=1, return_mode="all")
    assert len(times) == len(calls) - 1
    middle, low, high = testing.do_bench(lambda: None, warmup=0, rep=1, quantiles=[0.5, 0.2, 0.8])
    assert 0 < low <= middle <= high


def test_the_stand_ins_helpers(on_mps, program, capsys, without_triton):
    sample = program()
    triton, testing = sample.triton, sample.triton.testing
    assert [triton.next_power_of_2(n) for n in (0, 1, 5, 8, 2**40 + 1)] == [0, 1, 8, 8, 2**41]
    assert pickle.loads(pickle.dumps(sample.add)) is sample.add
    benchmark = testing.Benchmark(["n"], [1, 2], "power", [2, 3], ["square", "cube"], "powers", {}, ylabel="ms")
    testing.perf_report(benchmark)(lambda n, power: (n**power, 0, 0)).run(print_data=True)
    assert capsys.readouterr().out.split()[-6:] == ["1", "1", "1", "2", "4", "8"]
    testing.assert_close(torch.ones(2).cuda(), 1.005)
    with pytest.raises(AssertionError):
        testing.assert_close(torch.ones(2).cuda(), 1.05)


def test_the_sample_cases(target):
    spec = importlib.util.spec_from_file_location(
        "cases", Path(__file__).parents[3] / "cases/kernels_triton/launching.py"
    )
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    cases = [case for name, case in vars(module).items() if name.startswith("case_")]
    assert len(cases) == 6
    for case in cases:
        case()
