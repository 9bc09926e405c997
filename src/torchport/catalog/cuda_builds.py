"""Packages whose makers publish a CUDA build and a portable build under different names."""

from torchport.catalog.record import Package

PACKAGES = (
    Package(imports=("cumm",), pypi=("cumm",), cuda_builds={"cumm-cu[0-9]*": "cumm"}),
    Package(imports=("dgl",), pypi=("dgl",), cuda_builds={"dgl-cu[0-9]*": "dgl", "dgl-cuda*": "dgl"}),
    Package(
        imports=("faiss",),
        pypi=("faiss-cpu",),
        cuda_builds={"faiss-gpu*": "faiss-cpu"},
        tried=("1.16",),
        patches={
            "faiss": "torchport.integrations.faiss:index_on_cpu",
            "faiss.contrib.torch_utils": "torchport.integrations.faiss:stage_tensors",
        },
    ),
    Package(imports=("mxnet",), pypi=("mxnet",), cuda_builds={"mxnet-cu[0-9]*": "mxnet"}),
    Package(
        imports=("onnxruntime",),
        pypi=("onnxruntime",),
        cuda_builds={"onnxruntime-gpu": "onnxruntime"},
        tried=("1.32",),
        patches={"onnxruntime": "torchport.integrations.onnxruntime:run_without_cuda"},
    ),
    Package(
        imports=("onnxruntime_genai",),
        pypi=("onnxruntime-genai",),
        cuda_builds={"onnxruntime-genai-cuda": "onnxruntime-genai"},
    ),
    Package(imports=("paddle",), pypi=("paddlepaddle",), cuda_builds={"paddlepaddle-gpu": "paddlepaddle"}),
    Package(imports=("spconv",), pypi=("spconv",), cuda_builds={"spconv-cu[0-9]*": "spconv"}),
    Package(imports=("tensorflow",), pypi=("tensorflow",), cuda_builds={"tensorflow-gpu": "tensorflow"}),
)
