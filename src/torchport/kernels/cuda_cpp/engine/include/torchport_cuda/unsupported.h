// Textures, which compile and are refused where they are reached. So a package's other kernels still run.
#pragma once
#include <torchport_cuda/support.h>

namespace torchport_cuda {

// As a function's first parameter, this takes any argument and knows the caller's line.
struct Caller {
  Site site;
  template <class T>
  Caller(const T&, Site site = Site::here()) : site(site) {}
};

}  // namespace torchport_cuda

#define TORCHPORT_CUDA_REFUSED(Result, name, what)               \
  template <class T = void, class... Rest>                       \
  Result name(::torchport_cuda::Caller caller, const Rest&...) { \
    ::torchport_cuda::refuse(what, caller.site);                 \
  }

typedef unsigned long long cudaTextureObject_t, cudaSurfaceObject_t;
TORCHPORT_CUDA_REFUSED(T, tex1D, "a texture")
TORCHPORT_CUDA_REFUSED(T, tex1Dfetch, "a texture")
TORCHPORT_CUDA_REFUSED(T, tex2D, "a texture")
TORCHPORT_CUDA_REFUSED(T, tex3D, "a texture")
TORCHPORT_CUDA_REFUSED(void, surf2Dwrite, "a surface")
TORCHPORT_CUDA_REFUSED(size_t, __cvta_generic_to_shared, "an address for PTX")
