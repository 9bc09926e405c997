"""Every bug that the simulator replays is located, explained, healed and remembered."""

import runpy

import pytest
from bug_programs import CULPRITS, line_of, program_of

import torchport
from torchport.sim.bugs import catalog
from torchport.verification.doctor import worker
from torchport.verification.doctor.bug_probes import SLOW, probe_for
from torchport.verification.explaining import narrowing

EACH_BUG = [
    pytest.param(bug, marks=[pytest.mark.sim_mps(bugs=[bug]), *([pytest.mark.slow] if bug in SLOW else [])])
    for bug in catalog()
]
TRIGGERS = {
    "abs-integer-via-float32": "only for int64 (float32 is right)",
    "addcdiv-noncontiguous": "only when `self` is non-contiguous",
    "arange-zeros": "wrong in every variation tried",
    "argsort-dim0-large": "wrong in every variation tried",  # the test leaves no time to try smaller sizes
    "baddbmm-beta0-nan": "only when `beta` is 0, not 1",
    "batchnorm-backward-channels-last": "only when `input` is non-contiguous",
    "batchnorm-sliced-input": "only when `input` has a storage offset",
    "cast-reinterprets-bits": "only when dtypes are mixed (float32 with int32)",
    "clamp-inplace-box-columns": "only when `self` is non-contiguous and when `self` has a storage offset",
    "clamp-min-int-float-bound": "only for int64 (float32 is right) and when `min` is a float",
    "clamp-tiny-min-cached": "only after certain earlier calls, if it is the known bug that it resembles",
    "cpu-scalar-view-offset": "only when `other` has a storage offset",
    "embedding-out-of-range": "only with arguments that the CPU rejects",
    "layernorm-mixed-dtype": "only when dtypes are mixed (bfloat16 with float32)",
    "linear-noncontiguous-weight": "only when `weight` is non-contiguous",
    "lstm-eval-after-training": "only after certain earlier calls, if it is the known bug that it resembles",
    "multinomial-zero-probability": "only for certain values",
    "pad-5d-large-frame": (
        "only when dimension 4 of `self` is at least 512 and when dimension 3 of `self` is at least 128"
    ),
    "random-inplace-noncontiguous": "only when `self` is non-contiguous",
    "sdpa-decode-long-cache": (
        "only for bfloat16 (float32 is right) and when dimension 2 of `key` is at least 1,024 "
        "and when dimension 3 of `query` is at least 128"
    ),
    "sdpa-fully-masked-row": "only for certain values",
    "sdpa-permuted-qkv": "only when an argument is non-contiguous and when dimension 3 of `query` is at least 64",
    "setitem-spills-macos-14-4": "not wrong when repeated alone: it depends on earlier calls or on timing",
    "topk-over-16": "only when `k` is at least 17",
    "where-noncontiguous-condition": "only when `condition` is non-contiguous and for int64 (float32 is right)",
}
CURES = {
    "abs-integer-via-float32": "the CPU, for dtypes other than float32",
    "addcdiv-noncontiguous": "contiguous copies",
    "arange-zeros": "the CPU",
    "argsort-dim0-large": "the CPU",
    "baddbmm-beta0-nan": "other ops on the device",
    "batchnorm-backward-channels-last": "contiguous copies",
    "batchnorm-sliced-input": "contiguous copies",
    "cast-reinterprets-bits": "the CPU, for mixed dtypes",
    "clamp-inplace-box-columns": "contiguous copies",
    "clamp-min-int-float-bound": "other ops on the device, for dtypes other than float32",
    "clamp-tiny-min-cached": "other ops on the device",
    "cpu-scalar-view-offset": "contiguous copies",
    "embedding-out-of-range": "the CPU",
    "layernorm-mixed-dtype": "the CPU, for mixed dtypes",
    "linear-noncontiguous-weight": "contiguous copies",
    "lstm-eval-after-training": "the CPU",
    "multinomial-zero-probability": "the CPU",
    "pad-5d-large-frame": "other ops on the device",
    "random-inplace-noncontiguous": "contiguous copies",
    "sdpa-decode-long-cache": "the CPU, for dtypes other than float32",
    "sdpa-fully-masked-row": "the CPU",
    "sdpa-permuted-qkv": "contiguous copies",
    "setitem-spills-macos-14-4": "the CPU, for views",
    "topk-over-16": "the CPU",
    "where-noncontiguous-condition": "contiguous copies",
}


@pytest.mark.parametrize("bug", EACH_BUG)
def test_a_bug_is_found_healed_and_remembered(bug, tmp_path, later_run, monkeypatch):
    monkeypatch.setattr(narrowing, "MAX_SECONDS", 0 if bug in SLOW else 600)  # so that no trigger depends on speed
    program = program_of(bug, tmp_path)
    with torchport.verify(heal=True, quiet=True) as verification:
        runpy.run_path(str(program))
    finding = verification.findings[0]
    assert (finding.op, finding.file, finding.line) == (CULPRITS[bug][0], str(program), line_of(bug, program))
    assert finding.known_bug["id"] == bug
    assert finding.trigger == TRIGGERS[bug]
    assert finding.cure == CURES[bug]
    assert "torchport" not in finding.reproducer.partition("import torch\n")[2]
    with pytest.raises(AssertionError):
        exec(finding.reproducer, {})
    with later_run() as runtime:
        runpy.run_path(str(program))
        exec(finding.reproducer, {})
    assert runtime.events.as_json()["substitutions"][0]["what"] == finding.overload


@pytest.mark.parametrize("bug", EACH_BUG)
def test_default_sampling_names_the_op_and_line(bug, tmp_path, monkeypatch):
    monkeypatch.setattr(narrowing.Narrowing, "run", lambda self: self)  # tested above, and slow
    if bug in SLOW:
        monkeypatch.setattr(narrowing.Narrowing, "repeats", True)
    program = program_of(bug, tmp_path)
    with pytest.raises(AssertionError), torchport.verify(quiet=True) as verification:
        runpy.run_path(str(program))
    assert (verification.findings[0].op, verification.findings[0].line) == (CULPRITS[bug][0], line_of(bug, program))


@pytest.mark.parametrize("bug", [each for each in EACH_BUG if each.values[0] not in SLOW])
def test_doctors_probe_meets_the_trigger(bug):
    with torchport.verify(quiet=True) as verification:
        probe_for(bug)("mps")
    assert verification.findings[0].known_bug["id"] == bug


@pytest.mark.slow
def test_a_healthy_mac_passes_all_of_doctors_probes():
    probes = [each for each in worker.probes("mps", heal=False) if each[0] in ("known bug", "common op")]
    outcomes = {(group, name): probe()["status"] for group, name, probe in probes}
    assert "wrong" not in outcomes.values()
    assert {status for (group, _), status in outcomes.items() if group == "common op"} == {"right"}


@pytest.mark.sim_mps(bugs=["arange-zeros", "cast-reinterprets-bits"])
def test_a_sentiment_pipeline_gives_the_cpus_score(tmp_path, later_run):
    import torch

    transformers = pytest.importorskip("transformers")

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "fine", "dull", "film"]
    tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    torch.manual_seed(0)
    config = transformers.DistilBertConfig(vocab_size=len(words), dim=32, n_layers=2, n_heads=2, hidden_dim=32)
    config.initializer_range = 0.3
    model = transformers.DistilBertForSequenceClassification(config).eval()

    def scores(device):
        classify = transformers.pipeline("sentiment-analysis", model.to(device), tokenizer=tokenizer, device=device)
        return [each["score"] for each in classify(["a fine film", "dull"], batch_size=2)]

    right = pytest.approx(scores("cpu"), abs=1e-5)
    assert scores("mps") != right
    with torchport.verify(heal=True, quiet=True):
        assert scores("mps") == right
    with later_run():
        assert scores("mps") == right
