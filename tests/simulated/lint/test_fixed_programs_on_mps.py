import pytest
import torch
from plain.lint.helpers import fix_program
from plain.lint.programs import PROGRAMS, outcome_of, source_of


@pytest.mark.parametrize("unsafe", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_fixed_program_runs_on_mps(name, unsafe, request):
    if name == "compiled" and torch.__version__ < "2.10":
        request.applymarker(pytest.mark.xfail(strict=True, reason="torch 2.9 cannot trace current_accelerator()"))
    text, values = PROGRAMS[name]
    assert outcome_of(fix_program(text, unsafe)) == ("mps", values)


# These ask before they use CUDA. The others stop at their first use of it.
FALL_BACK_TO_THE_CPU = ("choice and guards", "flag")


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_original_does_not_run_on_mps(name):
    if name in FALL_BACK_TO_THE_CPU:
        assert outcome_of(source_of(name)) == ("cpu", PROGRAMS[name][1])
    else:
        with pytest.raises(
            (AssertionError, AttributeError, TypeError),
            match="not compiled with CUDA|_cuda_setDevice|cuda.FloatTensor not available",
        ):
            outcome_of(source_of(name))


def test_a_converted_flag_obeys_the_device_that_it_is_given():
    exec(
        fix_program("def make(with_cuda):\n    return torch.ones(1, device='cuda' if with_cuda else 'cpu')", True),
        names := {},
    )
    given = ("mps", torch.device("mps", 0), None, "cpu")
    assert [names["make"](device=device).device.type for device in given] == ["mps", "mps", "mps", "cpu"]


def test_a_cuda_checkpoint_loads(tmp_path, monkeypatch):
    with monkeypatch.context() as saving:
        saving.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        torch.save(torch.ones(1), path := str(tmp_path / "a.pt"))
    assert outcome_of(fix_program(f"result = torch.load({path!r})")) == ("mps", [1])
