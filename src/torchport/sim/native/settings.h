// What Python decides and the native code obeys. library.py mirrors `Settings` field by field.
#pragma once
#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>
#include <c10/util/Exception.h>

#include <cstdint>
#include <string>

#define SIM_EXPORT extern "C" __attribute__((visibility("default")))
#define SIM_TORCH_AT_LEAST(minor) (SIM_TORCH_VERSION >= 2000 + (minor))

namespace sim {

// Writes "ExceptionClass:text" for a refusal into `answer`, or nothing to let the call go on.
using Explain = void (*)(const char* kind, const char* op, const char* detail, int64_t number, char* answer);
constexpr size_t kAnswerBytes = 2048;

struct Settings {
  int64_t available;
  int64_t macos_major, macos_minor;
  int64_t recommended_bytes, limit_bytes, largest_buffer_bytes;
  int64_t unallocatable_dtypes, uncomputable_dtypes;  // one bit for each ScalarType
  int64_t falls_back_to_cpu;
  int64_t chooses_attention;  // see attention.h
  int64_t defers_copies;      // see queue.h
  int64_t aborts_on_threads;  // see threads.h
  Explain explain;
};
inline Settings settings;

const c10::Device kDevice(c10::kMPS, 0);

inline int64_t dtype_bit(c10::ScalarType dtype) {
  return int64_t{1} << static_cast<int>(dtype);
}

// Python words every refusal, so that the texts are data. It is asked only when something is wrong.
inline void refuse(const char* kind, const std::string& op, const std::string& detail = "", int64_t number = 0) {
  char answer[kAnswerBytes] = "RuntimeError:The simulated Mac was interrupted while refusing an operation.";
  settings.explain(kind, op.c_str(), detail.c_str(), number, answer);
  const std::string whole(answer);
  if (whole.empty()) return;
  const std::string type = whole.substr(0, whole.find(':')), text = whole.substr(type.size() + 1);
  if (type == "UserWarning") {
    TORCH_WARN(text);
    return;
  }
  TORCH_CHECK_TYPE(type != "TypeError", text);
  TORCH_CHECK_NOT_IMPLEMENTED(type != "NotImplementedError", text);
  TORCH_CHECK(false, text);
}

inline void check_allocatable(c10::ScalarType dtype, int64_t dimensions) {
  constexpr int64_t kMostDimensions = 16;
  if (dimensions > kMostDimensions) refuse("dimensions", "", "", dimensions);
  if (settings.unallocatable_dtypes & dtype_bit(dtype)) refuse("allocation", "", c10::toString(dtype));
}

}  // namespace sim
