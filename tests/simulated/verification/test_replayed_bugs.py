"""Every bug that the simulator replays is located, explained, healed and remembered."""

import runpy

import pytest
from bug_programs import CULPRITS, line_of, program_of

import torchport
from torchport.sim.bugs import catalog
from torchport.verification.doctor.bug_probes import SLOW, probe_for
from torchport.verification.explaining import narrowing

EACH_BUG = [pytest.param(bug, marks=pytest.mark.sim_mps(bugs=[bug])) for bug in catalog()]
TRIGGERS = {
    "abs-integer-via-float32": "only for int64 (float32 is right)",
    "addcdiv-noncontiguous": "only when `self` is non-contiguous",
    "batchnorm-sliced-input": "only when `input` has a storage offset",
    "cast-reinterprets-bits": "only when dtypes are mixed (float32 with int32)",
    "cpu-scalar-view-offset": "only when `other` has a storage offset",
    "linear-noncontiguous-weight": "only when `weight` is non-contiguous",
    "topk-over-16": "only when `k` is at least 17",
}
CURES = {
    "addcdiv-noncontiguous": "contiguous copies",
    "baddbmm-beta0-nan": "other ops on the device",
    "embedding-out-of-range": "the CPU",
    "random-inplace-noncontiguous": "contiguous copies",
}


@pytest.mark.parametrize("bug", EACH_BUG)
def test_a_bug_is_found_healed_and_remembered(bug, tmp_path, later_run, monkeypatch):
    if bug in SLOW:
        monkeypatch.setattr(narrowing, "MAX_SECONDS", 0)
    program = program_of(bug, tmp_path)
    with torchport.verify(heal=True, quiet=True) as verification:
        runpy.run_path(str(program))
    finding = verification.findings[0]
    assert (finding.op, finding.file, finding.line) == (CULPRITS[bug][0], str(program), line_of(bug, program))
    assert finding.known_bug["id"] == bug
    assert finding.trigger == TRIGGERS.get(bug, finding.trigger)
    assert finding.cure == CURES.get(bug, finding.cure) is not None
    assert "torchport" not in finding.reproducer.partition("import torch\n")[2]
    with pytest.raises(AssertionError):
        exec(finding.reproducer, {})
    with later_run() as runtime:
        runpy.run_path(str(program))
        exec(finding.reproducer, {})
    assert runtime.events.as_json()["substitutions"][0]["what"] == finding.overload


@pytest.mark.parametrize("bug", EACH_BUG)
def test_default_sampling_names_the_op_and_line(bug, tmp_path, monkeypatch):
    if bug in SLOW:
        monkeypatch.setattr(narrowing.Narrowing, "run", lambda self: self)  # tested above, and slow
    program = program_of(bug, tmp_path)
    with pytest.raises(AssertionError), torchport.verify(quiet=True) as verification:
        runpy.run_path(str(program))
    assert (verification.findings[0].op, verification.findings[0].line) == (CULPRITS[bug][0], line_of(bug, program))


@pytest.mark.parametrize("bug", [each for each in EACH_BUG if each.values[0] not in SLOW])
def test_doctors_probe_meets_the_trigger(bug):
    with torchport.verify(quiet=True) as verification:
        probe_for(bug)("mps")
    assert verification.findings[0].known_bug["id"] == bug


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
