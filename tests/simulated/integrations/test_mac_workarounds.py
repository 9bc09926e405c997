"""What libraries do for a Mac still takes effect when they are shown "cuda"."""

import importlib
import inspect
import sys
import types

import pytest
import torch
import transformers
from transformers import modeling_utils

import torchport

SIZES = dict(vocab_size=32, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)


def small_mixtral():
    config = transformers.MixtralConfig(**SIZES, num_key_value_heads=2, num_local_experts=4, output_router_logits=True)
    return transformers.MixtralForCausalLM(config)


@pytest.mark.sim_mps(torch="2.11")
@pytest.mark.parametrize("real", ["mps", "cpu"])
def test_a_mixture_of_experts_counts_its_tokens(real):
    model, tokens = small_mixtral(), torch.arange(8)[None]
    expected = model(tokens, labels=tokens).aux_loss
    with torchport.enable(real, written_for="cuda", quiet=True):
        torch.testing.assert_close(model.cuda()(tokens.cuda(), labels=tokens.cuda()).aux_loss.cpu(), expected)


@pytest.mark.skipif("pread" not in inspect.getsource(modeling_utils), reason="this release has no such workaround")
@pytest.mark.parametrize("real, backend", [("mps", "pread"), ("cpu", "mmap")])
def test_checkpoints_are_not_mapped_on_a_mac(real, backend, tmp_path, monkeypatch):
    backends, safe_open, model = [], modeling_utils.safe_open, small_mixtral()

    def recording(*args, **kwargs):
        backends.append(kwargs.get("backend"))
        return safe_open(*args, **kwargs)

    model.save_pretrained(tmp_path)
    monkeypatch.setattr(modeling_utils, "safe_open", recording)
    with torchport.enable(real, written_for="cuda", quiet=True):
        loaded = type(model).from_pretrained(tmp_path)
    assert set(backends) - {None} == {backend} and modeling_utils.safe_open is recording
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())


@pytest.mark.parametrize("given, share", [(None, 0.6), (0.85, 0.85)])
def test_continuous_batching_leaves_memory_for_the_host(given, share, target):
    initialization = pytest.importorskip("transformers.generation.continuous_batching.initialization")
    config = types.SimpleNamespace(max_memory_percent=given)
    initialization.resolve_max_memory_percent(config, torch.device("cuda"))
    assert config.max_memory_percent == share


def test_the_losses_of_ultralytics_see_mps(on_mps, tmp_path, monkeypatch):
    (utils := tmp_path / "ultralytics/utils").mkdir(parents=True)
    for name in ("loss", "ops"):
        (utils / f"{name}.py").write_text("def kind(x):\n    return x.device.type\n")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        modules = [importlib.import_module(f"ultralytics.utils.{name}") for name in ("loss", "ops")]
    finally:
        for name in [name for name in sys.modules if name.startswith("ultralytics")]:
            del sys.modules[name]
    assert [module.kind(torch.ones(1).cuda()) for module in modules] == ["mps", "cuda"]
