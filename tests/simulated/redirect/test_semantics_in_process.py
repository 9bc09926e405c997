"""The quick sample cases about doubles, layouts, graphs and memory. `make semantics` runs all of them."""

import runpy
from pathlib import Path

import pytest

CASES = Path(__file__).parents[2] / "cases" / "semantics"
QUICK = {
    "doubles": "byte_buffer_viewed host_double_total scripted_function",
    "layouts_dtypes": "compressed learned_edge_weights",
    "graph_replay": "replay_ captured_ graphed_callable stream sleep_kernel host_counter",
    "workers_memory": "asynchronous_download peak_sees offloading_frees allocator_settings",
}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("file", QUICK)
def test_quick_cases(target, file):
    functions = runpy.run_path(str(CASES / f"{file}.py"))
    for word in QUICK[file].split():
        cases = [case for name, case in functions.items() if name.startswith("case_") and word in name]
        assert cases, word
        for case in cases:
            case()
