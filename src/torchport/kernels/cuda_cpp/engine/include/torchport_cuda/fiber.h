// Switching between stacks. The compiler is told that every register is lost, so it saves only the live ones.
#pragma once
#include <torchport_cuda/engine.h>

namespace torchport_cuda {

// A function that `code` points to is entered with the two arguments of `switch_context`. A context that was saved
// goes on by returning its own address from there.
struct Context {
  void *stack, *code, *frame;
};

#if defined(__x86_64__)

constexpr size_t kReturnAddressBytes = 8;  // a function expects its caller to have pushed this much

TORCHPORT_CUDA_INLINE Context* switch_context(Context* from, Context* to) {
  asm volatile(
      "lea 1f(%%rip), %%rax\n"
      "mov %%rsp, (%0)\n"
      "mov %%rax, 8(%0)\n"
      "mov %%rbp, 16(%0)\n"
      "mov (%1), %%rsp\n"
      "mov 16(%1), %%rbp\n"
      "jmp *8(%1)\n"
      "1:"
      : "+D"(from), "+S"(to)
      :
      : "memory", "cc", "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
#ifdef __AVX512F__
        "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24", "xmm25", "xmm26", "xmm27",
        "xmm28", "xmm29", "xmm30", "xmm31", "k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7",
#endif
        "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12",
        "xmm13", "xmm14", "xmm15");
  return to;
}

#elif defined(__aarch64__)

// It miscompiles uses of thread-local variables there: https://github.com/llvm/llvm-project/issues/39850
#if defined(__clang__) && !defined(__APPLE__) && __clang_major__ < 17
#error "on arm64 Linux, CUDA kernels need clang 17 or later, or g++. Set CXX to one of those"
#endif

constexpr size_t kReturnAddressBytes = 0;

TORCHPORT_CUDA_INLINE Context* switch_context(Context* from, Context* to) {
  register Context* saved asm("x0") = from;
  register Context* loaded asm("x1") = to;
  asm volatile(
      "adr x2, 1f\n"
      "mov x3, sp\n"
      "stp x3, x2, [x0]\n"
      "str x29, [x0, #16]\n"
      "ldp x3, x16, [x1]\n"
      "ldr x29, [x1, #16]\n"
      "mov sp, x3\n"
      "mov x30, xzr\n"
      "br x16\n"
      "1: hint #36"  // `bti j`: a permitted target where branches are guarded
      : "+r"(saved), "+r"(loaded)
      :
      : "memory", "cc", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16",
#ifndef __APPLE__  // which reserves it
        "x18",
#endif
        "x17", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "lr", "v0", "v1", "v2", "v3", "v4",
        "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20",
        "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31");
  return loaded;
}

#else
#error "torchport runs CUDA kernels only on arm64 and x86-64 processors"
#endif

}  // namespace torchport_cuda
