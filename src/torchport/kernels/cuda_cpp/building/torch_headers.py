"""Edited copies of a few of torch's headers (2.9 to 2.16), in which a marked CPU tensor is a CUDA tensor.

Editing the accessors, rather than the extension's text, serves every way of asking. See native/torchport_torch/sides.h.
"""

from __future__ import annotations

import re
import shutil
from pathlib import Path
from typing import NamedTuple

from torchport.core.errors import MissingInternalError
from torchport.kernels.cuda_cpp.building.toolchain import NATIVE

PRECOMPILED = "torchport_torch/precompiled.h"
_OURS = ("torchport_torch/sides.h", PRECOMPILED)
_ON_GPU = "torchport_torch::on_gpu(impl_.get())"


class _Edit(NamedTuple):
    pattern: str
    replacement: str


_EDITS = {
    "ATen/core/TensorBase.h": [
        _Edit(r"#pragma once", r"\g<0>\n#include <torchport_torch/sides.h>"),
        _Edit(r"return (impl_->is_cuda\(\));", rf"return {_ON_GPU};"),
        _Edit(r"return (impl_->is_cpu\(\));", rf"return \1 && !{_ON_GPU};"),
        _Edit(r"return (impl_->device\(\));", rf"return {_ON_GPU} ? c10::Device(c10::kCUDA, 0) : \1;"),
        _Edit(r"return (impl_->get_device\(\));", rf"return {_ON_GPU} ? 0 : \1;"),
        _Edit(r"(this->unsafeGetTensorImpl\(\))(?=->(mutable_)?data\(\);)", r"torchport_torch::exposed(\1)"),
        _Edit(r"(\bconst_data_ptr\(\) const);", r"\1 { return torchport_torch::typed_data<const T>(impl_.get()); }"),
        _Edit(r"(\b(mutable_)?data_ptr\(\) const);", r"\1 { return torchport_torch::typed_data<T>(impl_.get()); }"),
    ],
    "ATen/core/TensorBody.h": [
        _Edit(r"dispatchKeyToBackend\(legacyExtractDispatchKey\(key_set\(\)\)\)", r"is_cuda() ? Backend::CUDA : \g<0>")
    ],
    "ATen/ops/from_blob.h": [
        _Edit(r"\.make_tensor\(\)", ".make_marked()"),
        _Edit(
            r"Tensor make_tensor\(\);",
            r"\g<0> Tensor make_marked() { return torchport_torch::from_memory(*this, opts_, device_); }",
        ),
    ],
    "c10/core/impl/DeviceGuardImplInterface.h": [
        _Edit(
            r"getDeviceGuardImpl\(DeviceType type\) \{",
            r"\g<0> if (type == DeviceType::CUDA) {"
            r" static auto* guard = new NoOpDeviceGuardImpl<DeviceType::CUDA>; return guard; }",
        )
    ],
    "torch/csrc/autograd/custom_function.h": [
        _Edit(r"T::forward\((&node->ctx_),", r"T::forward(torchport_torch::noting_side(\1),"),
        _Edit(r"T::backward\((?=&ctx_?,)", "torchport_torch::backward<T>("),
    ],
}
# Declared without `inline`, this function makes clang on x86 compile most of pybind11 into every file, in 4 s.
_FOR_SPEED = "pybind11/pytypes.h", "    const char *what() const noexcept override;"


def fingerprint() -> list[object]:
    return [_EDITS, _FOR_SPEED, *((NATIVE / name).read_bytes() for name in (*_OURS, "torchport_torch/frontend_cuda.h"))]


def write_edited(headers: Path, folder: Path) -> None:
    """`folder` is to be searched before `headers`."""
    for name, edits in _EDITS.items():
        text = _read(headers / name)
        for edit in edits:
            text, count = re.subn(edit.pattern, edit.replacement, text)
            if not count:
                raise MissingInternalError(f"this torch's {name} has nothing like {edit.pattern}")
        _write(folder / name, text)
    for name in _OURS:
        _write(folder / name, _read(NATIVE / name))
    _write(folder / "torch/cuda.h", _read(NATIVE / "torchport_torch/frontend_cuda.h"))
    name, declaration = _FOR_SPEED
    if (headers / name).is_file():  # its files include each other by relative names, so all are copied
        shutil.copytree(headers / "pybind11", folder / "pybind11", copy_function=shutil.copyfile)
        _write(folder / name, _read(headers / name).replace(declaration, f"inline {declaration}"))


def _read(file: Path) -> str:
    if not file.is_file():
        raise MissingInternalError(f"this torch has no {file}")
    return file.read_text("utf-8")


def _write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8")
