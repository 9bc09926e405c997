// What torch's headers give to a .cu file only when nvcc reads them.
#pragma once
#include <assert.h>
#include <c10/macros/Macros.h>
#include <torchport_cuda/cuda.h>
#include <torchport_cuda/half.h>

#define C10_LAUNCH_BOUNDS_0
#define C10_LAUNCH_BOUNDS_1(threads)
#define C10_LAUNCH_BOUNDS_2(threads, blocks)

#undef CUDA_KERNEL_ASSERT
#undef CUDA_KERNEL_ASSERT_MSG
#define CUDA_KERNEL_ASSERT(condition) assert(condition);
#define CUDA_KERNEL_ASSERT_MSG(condition, message) assert((condition) && message);
