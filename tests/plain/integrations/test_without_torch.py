"""Libraries that are handed "cuda" are patched in a process that imports torch late, or never."""

import json

from projects import project  # noqa: F401

LIBRARIES = {
    "ctranslate2": '''
        def get_cuda_device_count(): return 0
        def get_supported_compute_types(device): return {"float32"}
        class Whisper:
            def __init__(self, path, device="cpu"):
                """(model_path: str, device: str)"""
                self.device = device
        ''',
    "onnxruntime": """
        def get_available_providers(): return ["CPUExecutionProvider"]
        class InferenceSession:
            def __init__(self, path, providers=None, provider_options=None): self.providers = providers
        """,
    "faiss": """
        METRIC_L2 = 1
        def get_num_gpus(): return 0
        class Kmeans:
            def __init__(self, d, k): self.k = k
        IndexIVFFlat = IndexIVFPQ = ParameterSpace = Kmeans
        """,
}
PROGRAM = """
import sys, ctranslate2, faiss, onnxruntime
def show():
    session = onnxruntime.InferenceSession("m", ["CUDAExecutionProvider"])
    print(ctranslate2.Whisper("m", "cuda").device, *session.providers, faiss.Kmeans(8, 2, gpu=True).k)
show()
assert "torch" not in sys.modules
import torch
show()
"""


def test_before_and_after_torch(project, cli, tmp_path):  # noqa: F811
    project.write(LIBRARIES, installed=True)
    flags = ["--device", "cpu", "--written-for", "cuda", "--report", "report.json"]
    done = cli("run", *flags, "-c", PROGRAM, env={"PYTHONPATH": str(project.site)})
    assert done.stdout.splitlines() == ["cpu CPUExecutionProvider 2"] * 2, done.stderr
    rows = json.loads((tmp_path / "report.json").read_text())["substitutions"]
    assert {row["what"]: row["count"] for row in rows}["CTranslate2 on cuda"] == 2
