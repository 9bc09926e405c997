"""Generated kernels, against what Triton gave on an H100 and against themselves. `make triton` runs them all."""

import copy

import pytest
from generated_kernels import generator, records

from torchport.kernels.triton import launching

FAMILIES = len(generator.FAMILIES)


@pytest.fixture(scope="module")
def record():
    return records.read(records.H100)


def test_a_part_of_the_record(target, record, tmp_path):
    first = 0 if target == "mps" else 3 * FAMILIES
    names = [generator.generated(seed).name for seed in range(first, first + 3 * FAMILIES)]
    probes = sorted(name for name, entry in record.items() if name.startswith("probe") and "outputs" in entry)
    verdicts = {name: records.verdict(record[name], tmp_path) for name in names + probes[first % 5 :: 12]}
    assert {name: each for name, each in verdicts.items() if each[0] == "differs"} == {}
    assert {verdicts[name][0] for name in names} == {"same"}


def test_the_comparison_notices_another_result(on_mps, record, tmp_path):
    entry = copy.deepcopy(record["control_3"])
    entry["case"].body.insert(-1, "v += 1")
    assert records.verdict(entry, tmp_path)[0] == "differs"


@pytest.mark.parametrize("family", range(FAMILIES), ids=lambda index: generator.FAMILIES[index].__name__)
def test_results_do_not_depend_on_how_programs_are_batched(on_mps, family, tmp_path, monkeypatch):
    for seed in range(8000 + family, 8000 + 2 * FAMILIES, FAMILIES):  # the record has none of these
        case, runs = generator.generated(seed), []
        kernel = case.load(tmp_path)
        for programs in (1, 3, None):
            monkeypatch.setattr(launching, "PROGRAMS_AT_ONCE", programs)
            runs.append(case.run(kernel))
        assert [case.difference(each, runs[0]) for each in runs[1:]] == ["", ""], case.kernel
