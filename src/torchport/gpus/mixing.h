// CUDA refuses an op on both GPU tensors and host tensors, other than scalars. The CPU computes it, so it is reported.
#pragma once
#include <atomic>
#include <string_view>
#include <unordered_set>

namespace mixing {

// Is given the op's name, and returns whether it wants to hear of more.
using Report = int (*)(const char* op);

inline std::atomic<Report> report = nullptr;

// These take host tensors by design: as sources, indices, lengths, scalars, or only for their shapes and types.
inline bool is_allowed(std::string_view op) {
  static const auto* const allowed = new std::unordered_set<std::string_view>{
      "copy_", "copy", "to", "type_as", "_has_compatible_shallow_copy_type", "set_data",
      "index", "index_put", "index_put_", "_index_put_impl_", "tensor_split", "ctc_loss", "_ctc_loss",
      "_pack_padded_sequence", "_pad_packed_sequence", "lstm", "gru", "rnn_tanh", "rnn_relu",
      "is_same_size", "is_set_to", "result_type", "expand_as", "view_as", "reshape_as", "resize_as_"};
  return allowed->count(op) || op.starts_with("_foreach_") || op.starts_with("_nested_");
}

inline void notice(const char* op) {
  const Report call = report;
  if (call && !is_allowed(op + sizeof("aten::") - 1) && !call(op)) report = nullptr;
}

}  // namespace mixing
