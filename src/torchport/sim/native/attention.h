// From torch 2.16 on, attention on a Mac looks up in a table which kernel to use. Python has the answer for mps.
#pragma once
#include "kernels.h"

#if SIM_TORCH_AT_LEAST(16)
#include <ATen/native/transformers/attention.h>

namespace sim {

inline int64_t choose_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                                const std::optional<at::Tensor>& mask, double dropout, bool is_causal,
                                std::optional<double> scale, bool enable_gqa) {
  constexpr int64_t kMath = 0;
  if (!settings.chooses_attention) return kMath;
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::_fused_sdp_choice", "");
  torch::jit::Stack stack{query, key, value, mask, dropout, is_causal, scale, enable_gqa};
  NoTorchFunction plain;
  op.redispatchBoxed(kPythonKernels, &stack);
  return stack.back().toInt();
}

inline void install_attention_choice() {
  at::native::_fused_sdp_choice_stub.set_mps_dispatch_ptr(&choose_attention);
}

}  // namespace sim
#else
namespace sim {
inline void install_attention_choice() {}
}  // namespace sim
#endif
