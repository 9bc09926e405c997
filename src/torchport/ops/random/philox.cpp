// `philox.uniforms` as one kernel. This file is both a Metal shader and C++ for the CPU.
#ifdef __METAL_VERSION__
#include <metal_stdlib>
#else
#include <algorithm>
#include <cstdint>
#include <system_error>
#include <thread>
#include <vector>
#endif

struct Uniforms {
  float x, y, z, w;
};

inline float as_uniform(uint32_t word) { return float(word) * 2.3283064365386963e-10f + 1.1641532182693481e-10f; }

inline Uniforms philox(uint64_t seed, uint64_t counter, uint64_t lane) {
  uint32_t a = uint32_t(counter), b = uint32_t(counter >> 32), c = uint32_t(lane), d = uint32_t(lane >> 32);
  uint32_t low_key = uint32_t(seed), high_key = uint32_t(seed >> 32);
  for (int turn = 0; turn < 10; ++turn) {
    uint64_t first = uint64_t(a) * 0xD2511F53u, second = uint64_t(c) * 0xCD9E8D57u;
    a = uint32_t(second >> 32) ^ b ^ low_key;
    c = uint32_t(first >> 32) ^ d ^ high_key;
    b = uint32_t(second);
    d = uint32_t(first);
    low_key += 0x9E3779B9u;
    high_key += 0xBB67AE85u;
  }
  return Uniforms{as_uniform(a), as_uniform(b), as_uniform(c), as_uniform(d)};
}

#ifdef __METAL_VERSION__
kernel void uniforms(device Uniforms* out, constant long& seed, constant long& counter, constant long& first_lane,
                     constant long& lanes, uint index [[thread_position_in_grid]]) {
  out[index] = philox(uint64_t(seed), uint64_t(counter) + index / uint(lanes), uint64_t(first_lane) + index % uint(lanes));
}
#else
extern "C" void uniforms(Uniforms* out, int64_t seed, int64_t counter, int64_t first_lane, int64_t lanes, int64_t count,
                         int64_t workers) {
  auto fill = [=](int64_t index, int64_t end) {
    uint64_t now = uint64_t(counter) + index / lanes;
    for (int64_t lane = index % lanes; index < end; ++index) {
      out[index] = philox(seed, now, first_lane + lane);
      if (++lane == lanes) lane = 0, ++now;
    }
  };
  constexpr int64_t kWorthAThread = 16384;
  workers = std::clamp<int64_t>(count / kWorthAThread, 1, workers);
  std::vector<std::thread> helpers;
  for (int64_t worker = 1; worker < workers; ++worker) {
    int64_t start = count * worker / workers, end = count * (worker + 1) / workers;
    try {
      helpers.emplace_back(fill, start, end);
    } catch (const std::system_error&) {
      fill(start, end);
    }
  }
  fill(0, count / workers);
  for (auto& helper : helpers) helper.join();
}
#endif
