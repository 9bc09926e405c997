"""The sample kernels of tests/cases/kernels_triton. Each case runs three times, so that its launches are replayed."""

import importlib.util
from pathlib import Path

import pytest

from torchport.core.errors import NotPortableError

FOLDER = Path(__file__).parents[3] / "cases/kernels_triton"
FILES = "attention_kernels basics control_flow layers matmuls numbers_and_types reductions"
SLOW_TO_START = "case_kernel_inside_a_compiled_function"  # triton_package/test_compiling.py covers its kind


@pytest.mark.parametrize("name", FILES.split())
def test_cases(target, name):
    spec = importlib.util.spec_from_file_location(name, FOLDER / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    cases = {key: case for key, case in vars(module).items() if key.startswith("case_") and key != SLOW_TO_START}
    if name == "basics":
        with pytest.raises(NotPortableError, match=r"raw address.*basics.py:108"):
            cases.pop("case_table_of_raw_addresses")()
    assert len(cases) >= 4
    for case in [*cases.values()] * 3:
        case()
