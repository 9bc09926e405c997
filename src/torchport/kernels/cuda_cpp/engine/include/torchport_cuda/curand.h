// curand_kernel.h. Its generators compile, and are refused where they are reached.
#pragma once
#include <torchport_cuda/unsupported.h>
#include <torchport_cuda/vectors.h>

typedef struct curandStateXORWOW {
} curandState, curandState_t, curandStateXORWOW_t;
typedef struct curandStatePhilox4_32_10 {
} curandStatePhilox4_32_10_t;

TORCHPORT_CUDA_REFUSED(void, curand_init, "cuRAND")
TORCHPORT_CUDA_REFUSED(unsigned, curand, "cuRAND")
TORCHPORT_CUDA_REFUSED(uint4, curand4, "cuRAND")
TORCHPORT_CUDA_REFUSED(float, curand_uniform, "cuRAND")
TORCHPORT_CUDA_REFUSED(float4, curand_uniform4, "cuRAND")
TORCHPORT_CUDA_REFUSED(double, curand_uniform_double, "cuRAND")
TORCHPORT_CUDA_REFUSED(float, curand_normal, "cuRAND")
TORCHPORT_CUDA_REFUSED(float4, curand_normal4, "cuRAND")
TORCHPORT_CUDA_REFUSED(double, curand_normal_double, "cuRAND")
