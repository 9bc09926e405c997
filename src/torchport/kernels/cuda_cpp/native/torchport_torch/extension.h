// In place of <torch/extension.h>, <torch/torch.h> and their like. Most of what they are included for is precompiled.
// A file that does not compile so is compiled again with the rest.
#pragma once
#include <torch/cuda.h>

#ifdef TORCHPORT_WHOLE_TORCH
#include <torch/extension.h>
#include <torch/script.h>
#else
namespace torch {
using NoGradGuard = at::NoGradGuard;
using AutoGradMode = at::AutoGradMode;
}  // namespace torch
#endif
