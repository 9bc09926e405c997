// mma.h. Code for tensor cores compiles, and is refused where it is reached.
#pragma once
#include <torchport_cuda/half.h>
#include <torchport_cuda/unsupported.h>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };
namespace precision {
using tf32 = float;
}

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  using element_type = T;
  static constexpr int num_elements = 8, num_storage_elements = 8;
  T x[num_elements];
};

TORCHPORT_CUDA_REFUSED(void, fill_fragment, "code for tensor cores")
TORCHPORT_CUDA_REFUSED(void, load_matrix_sync, "code for tensor cores")
TORCHPORT_CUDA_REFUSED(void, store_matrix_sync, "code for tensor cores")
TORCHPORT_CUDA_REFUSED(void, mma_sync, "code for tensor cores")
TORCHPORT_CUDA_REFUSED(float, __float_to_tf32, "code for tensor cores")

}  // namespace nvcuda::wmma
