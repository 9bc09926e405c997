// curand_kernel.h: the XORWOW and Philox generators, which give the same bits as on a GPU.
#pragma once
#include <torchport_cuda/vectors.h>

#include <array>
#include <cmath>
#include <cstdint>

namespace torchport_cuda::random {

// Marsaglia, "Xorshift RNGs", 2003. A step is linear over bits, so a matrix can take many steps at once.
class Xorwow {
 public:
  void seed(uint64_t seed) {
    const uint32_t low = 1099087573u * (uint32_t(seed) ^ 0xaad26b49u);
    const uint32_t high = 2591861531u * (uint32_t(seed >> 32) ^ 0xf7dcefddu);
    words_ = {123456789u + low, 362436069u ^ low, 521288629u + high, 88675123u ^ high, 5783321u + low};
    sum_ = 6615241u + low + high;
  }
  uint32_t next() { return (words_ = stepped(words_))[4] + (sum_ += kIncrement); }
  void skip(uint64_t numbers) { jump(numbers, 0), sum_ += kIncrement * uint32_t(numbers); }
  void skip_sequences(uint64_t count) { jump(count, kSequenceBits); }

 private:
  static constexpr uint32_t kIncrement = 362437;
  static constexpr int kSequenceBits = 67, kBits = 160;
  using Words = std::array<uint32_t, 5>;
  using Matrix = std::array<Words, kBits>;

  static Words stepped(const Words& old) {
    const uint32_t mixed = old[0] ^ old[0] >> 2;
    return {old[1], old[2], old[3], old[4], old[4] ^ old[4] << 4 ^ mixed ^ mixed << 1};
  }
  static Words times(const Words& words, const Matrix& matrix) {
    Words product{};
    for (int word = 0; word < 5; word++)
      for (uint32_t bits = words[word]; bits; bits &= bits - 1)
        for (int i = 0; i < 5; i++) product[i] ^= matrix[32 * word + __builtin_ctz(bits)][i];
    return product;
  }
  static const Matrix* make_jumps() {
    auto* jumps = new Matrix[kSequenceBits + 64];
    for (int bit = 0; bit < kBits; bit++) {
      Words unit{};
      unit[bit / 32] = 1u << bit % 32;
      jumps[0][bit] = stepped(unit);
    }
    for (int i = 1; i < kSequenceBits + 64; i++)
      for (int bit = 0; bit < kBits; bit++) jumps[i][bit] = times(jumps[i - 1][bit], jumps[i - 1]);
    return jumps;
  }
  // The i-th takes 2^i steps. Made as the library loads: at first use, the check of thread orders would see a write.
  static inline const Matrix* const jumps_ = make_jumps();

  void jump(uint64_t count, int unit_bits) {
    for (; count; count &= count - 1) words_ = times(words_, jumps_[unit_bits + __builtin_ctzll(count)]);
  }

  Words words_;
  uint32_t sum_;
};

// Salmon and others, "Parallel random numbers: as easy as 1, 2, 3", 2011.
inline uint4 philox(uint4 counter, uint2 key) {
  for (int round = 0; round < 10; round++, key.x += 0x9E3779B9u, key.y += 0xBB67AE85u) {
    const uint64_t first = uint64_t(0xD2511F53u) * counter.x, second = uint64_t(0xCD9E8D57u) * counter.z;
    counter = {uint32_t(second >> 32) ^ counter.y ^ key.x, uint32_t(second), uint32_t(first >> 32) ^ counter.w ^ key.y,
               uint32_t(first)};
  }
  return counter;
}

class Philox {
 public:
  void seed(uint64_t seed) { key_ = {uint32_t(seed), uint32_t(seed >> 32)}, counter_ = used_ = 0, compute(); }
  uint32_t next() {
    const uint32_t number = four_[used_];
    skip(1);
    return number;
  }
  void skip(uint64_t numbers) {
    const uint64_t fours = numbers / 4 + (used_ + numbers % 4) / 4;
    used_ = (used_ + numbers % 4) % 4;
    if (fours) counter_ += fours, compute();
  }
  void skip_sequences(uint64_t count) { counter_ += __uint128_t(count) << 64, compute(); }

 private:
  void compute() {
    const auto word = [&](int i) { return uint32_t(counter_ >> 32 * i); };
    const uint4 four = philox({word(0), word(1), word(2), word(3)}, key_);
    four_ = {four.x, four.y, four.z, four.w};
  }

  __uint128_t counter_;
  std::array<uint32_t, 4> four_;
  uint2 key_;
  uint32_t used_;
};

// Normal numbers come in pairs, and the second waits here.
template <class Bits>
struct State : Bits {
  bool has_float, has_double;
  float spare_float;
  double spare_double;
};

inline float unit_float(uint32_t bits) { return bits * 0x1p-32f + 0x1p-33f; }  // in (0, 1]

template <class Bits>
uint64_t next_53_bits(Bits& bits) {
  const uint64_t low = bits.next();
  return low ^ uint64_t(bits.next()) << 21;
}

}  // namespace torchport_cuda::random

#define TORCHPORT_CUDA_DRAW(Result, name) \
  template <class Bits>                   \
  Result name(::torchport_cuda::random::State<Bits>* state)

typedef struct curandStateXORWOW : torchport_cuda::random::State<torchport_cuda::random::Xorwow> {
} curandState, curandState_t, curandStateXORWOW_t;
typedef struct curandStatePhilox4_32_10 : torchport_cuda::random::State<torchport_cuda::random::Philox> {
} curandStatePhilox4_32_10_t;

// Programs keep states in byte tensors, whose sizes they may have written down.
static_assert(sizeof(curandState) <= 48 && sizeof(curandStatePhilox4_32_10_t) <= 64);

template <class Bits>
void curand_init(unsigned long long seed, unsigned long long sequence, unsigned long long offset,
                 torchport_cuda::random::State<Bits>* state) {
  state->seed(seed), state->skip_sequences(sequence), state->skip(offset);
  state->has_float = state->has_double = false, state->spare_float = state->spare_double = 0;
}
template <class Bits>
void skipahead(unsigned long long numbers, torchport_cuda::random::State<Bits>* state) {
  state->skip(numbers);
}
template <class Bits>
void skipahead_sequence(unsigned long long count, torchport_cuda::random::State<Bits>* state) {
  state->skip_sequences(count);
}

TORCHPORT_CUDA_DRAW(unsigned, curand) { return state->next(); }
TORCHPORT_CUDA_DRAW(float, curand_uniform) { return torchport_cuda::random::unit_float(state->next()); }

inline double curand_uniform_double(curandStateXORWOW* state) {
  return torchport_cuda::random::next_53_bits(*state) * 0x1p-53 + 0x1p-54;
}
inline double curand_uniform_double(curandStatePhilox4_32_10* state) { return state->next() * 0x1p-32 + 0x1p-32; }

TORCHPORT_CUDA_DRAW(float2, curand_normal2) {
  const float radius = std::sqrt(-2 * std::log(curand_uniform(state))), angle = curand_uniform(state) * float(2 * M_PI);
  return {radius * std::sin(angle), radius * std::cos(angle)};
}
TORCHPORT_CUDA_DRAW(double2, curand_normal2_double) {
  const auto unit = [&] { return torchport_cuda::random::next_53_bits(*state) * 0x1p-53 + 0x1p-54; };
  const double radius = std::sqrt(-2 * std::log(unit())), angle = unit() * 2 * M_PI;
  return {radius * std::sin(angle), radius * std::cos(angle)};
}
TORCHPORT_CUDA_DRAW(float, curand_normal) {
  if (!(state->has_float ^= true)) return state->spare_float;
  const float2 pair = curand_normal2(state);
  return state->spare_float = pair.y, pair.x;
}
TORCHPORT_CUDA_DRAW(double, curand_normal_double) {
  if (!(state->has_double ^= true)) return state->spare_double;
  const double2 pair = curand_normal2_double(state);
  return state->spare_double = pair.y, pair.x;
}
#undef TORCHPORT_CUDA_DRAW

inline uint4 curand_Philox4x32_10(uint4 counter, uint2 key) { return torchport_cuda::random::philox(counter, key); }
inline uint4 curand4(curandStatePhilox4_32_10* state) {
  return {curand(state), curand(state), curand(state), curand(state)};
}
inline float4 curand_uniform4(curandStatePhilox4_32_10* state) {
  return {curand_uniform(state), curand_uniform(state), curand_uniform(state), curand_uniform(state)};
}
inline float4 curand_normal4(curandStatePhilox4_32_10* state) {
  const float2 first = curand_normal2(state), second = curand_normal2(state);
  return {first.x, first.y, second.x, second.y};
}
