// What nvcc gives every .cu file without an #include.
#pragma once
#include <assert.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <torchport_cuda/intrinsics.h>
#include <torchport_cuda/runtime_api.h>
#include <torchport_cuda/unsupported.h>
#include <torchport_cuda/warp.h>

#include <algorithm>
#include <new>
