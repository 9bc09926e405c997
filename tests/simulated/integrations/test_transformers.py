import types

import pytest
import torch
import transformers
from torch.testing import assert_close

import torchport
from torchport.core.runtime import Runtime
from torchport.integrations.transformers import infer_attention_mask

SIZES = dict(vocab_size=32, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)


class Scores(transformers.Pipeline):
    def _sanitize_parameters(self):
        return {}, {}, {}

    def preprocess(self, text):
        return {"input_ids": torch.tensor([[int(word) for word in text.split()]])}

    def _forward(self, inputs):
        return self.model(**inputs)

    def postprocess(self, outputs):
        return outputs.logits


@pytest.fixture
def pipeline():
    return Scores(transformers.BertForSequenceClassification(transformers.BertConfig(**SIZES)).eval(), device="cpu")


@pytest.mark.parametrize("shown", ["mps", "cuda"])
def test_assigning_a_pipelines_device_moves_its_model(pipeline, shown):
    want = pipeline("1 2 3")
    with torchport.enable(device="mps", written_for=shown):
        pipeline.device = shown
        assert pipeline.device.type == pipeline.model.device.type == shown
        assert_close(pipeline("1 2 3"), want)
        with pytest.raises(torchport.TorchportError, match="unknown device"):
            pipeline.device = "mpss"
        pipeline.device = -1
    assert pipeline.device == pipeline.model.device == torch.device("cpu")


def test_to_moves_a_pipeline_without_run(pipeline):
    want = pipeline("1 2 3")
    assert torchport.to(pipeline, "gpu").device.type == pipeline.model.device.type == "mps"
    assert_close(pipeline("1 2 3"), want)


def test_a_release_that_refuses_mps_gets_its_own_answer_from_the_host():
    class GenerationMixin:
        def _prepare_attention_mask_for_generation(self, inputs, pad):
            if inputs.device.type == "mps":
                raise ValueError("Can't infer missing attention mask on `mps` device.")
            return (inputs != pad).long()

    with torchport.enable(device="mps", written_for="mps"):
        infer_attention_mask(Runtime.active, types.SimpleNamespace(GenerationMixin=GenerationMixin))
        inputs, pad = torch.tensor([[0, 5]], device="mps"), torch.tensor([0], device="mps")
        mask = GenerationMixin()._prepare_attention_mask_for_generation(inputs, pad)
        assert mask.is_mps and mask.tolist() == [[0, 1]]


def test_flash_attention_keeps_padding_and_packed_sequences_apart(tmp_path):
    torch.manual_seed(0)
    reference = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, initializer_range=0.3)).eval()
    reference.save_pretrained(tmp_path)
    want = reference(torch.tensor([[4, 5]])).logits[0]
    with torchport.enable(device="mps", written_for="cuda"):
        options = dict(attn_implementation="flash_attention_2", dtype=torch.float16)
        model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, **options).cuda()
        ids = torch.tensor([[9, 8, 7, 4, 5]]).cuda()
        padded = model(ids, attention_mask=torch.tensor([[0, 0, 0, 1, 1]]).cuda())
        packed = model(ids, position_ids=torch.tensor([[0, 1, 2, 0, 1]]).cuda())
        for output in (padded, packed):
            assert_close(output.logits[0, 3:].float().cpu(), want, atol=0.02, rtol=0)
        assert not transformers.utils.is_flash_attn_2_available()


def test_flash_attention_is_the_stand_in_when_that_is_provided():
    with torchport.enable(device="mps", written_for="cuda", provide=["flash_attn"]):
        import flash_attn  # noqa: F401

        config = transformers.LlamaConfig(**SIZES)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="flash_attention_2")
        assert model.config._attn_implementation == "flash_attention_2"


def test_a_models_own_code_may_import_a_stand_in(tmp_path):
    from transformers.dynamic_module_utils import check_imports

    (tmp_path / "modeling.py").write_text("import flash_attn\nimport not_a_package\n")
    with torchport.enable(device="mps", written_for="cuda"), pytest.raises(ImportError, match=": not_a_package. Run"):
        check_imports(tmp_path / "modeling.py")


def test_to_explains_float64_in_a_batch_that_moves_itself():
    batch = transformers.BatchFeature({"audio": torch.ones(1, dtype=torch.float64)})
    with pytest.raises(torchport.TorchportError, match=r"\['audio'\] is torch.float64"):
        torchport.to(batch, "mps")
