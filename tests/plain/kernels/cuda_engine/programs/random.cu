// cuRAND in kernels. The numbers are those of CUDA 13's own header.
#include <curand_kernel.h>

#include "expect.h"

template <class State>
__global__ void seed_states(State* states, unsigned long long seed, unsigned long long last, unsigned long long offset) {
  curand_init(seed, last - threadIdx.x, offset, states + threadIdx.x);
}

template <class State>
__global__ void draw_each_kind(State* states, double* out) {
  State* state = states + threadIdx.x;
  out += 16 * threadIdx.x;
  *out++ = curand(state), *out++ = curand_uniform(state), *out++ = curand_uniform_double(state);
  for (int i = 0; i < 3; i++) *out++ = curand_normal(state);
  for (int i = 0; i < 3; i++) *out++ = curand_normal_double(state);
  *out++ = curand_normal2(state).y;
  skipahead(1000003ull, state), *out++ = curand(state);
  skipahead_sequence(77ull, state), *out++ = curand(state);
}

template <class State>
void expect_draws(unsigned long long seed, unsigned long long sequence, unsigned long long offset,
                  std::vector<double> wanted) {
  Array<State> states(2);
  Array<double> drawn(32);
  seed_states<<<1, 2>>>(states.data, seed, sequence, offset);
  draw_each_kind<<<1, 2>>>(states.data, drawn.data);
  for (size_t i = 0; i < wanted.size(); i++) EXPECT(fabs(drawn[i] - wanted[i]) < 1e-4 ? wanted[i] : drawn[i], wanted[i]);
  EXPECT(drawn[0] != drawn[16], true);
}

CASE(xorwow) {
  expect_draws<curandState>(
      1234, 7, 1, {529899072, .99396, .69591, 1.1133, .2776, 1.0701, -.94214, .88115, .66717, 1.9528, 67257396, 393511114});
  expect_draws<curandState>(
      0xdeadbeefcafe1235, ~0ull, 0xdeadbeefcafe1235,
      {1042213344, .45786, .05412, .3232, -.3796, -2.0587, .91316, .54783, 1.95301, 1.2216, 4077095673, 2212862048});
}

CASE(philox) {
  expect_draws<curandStatePhilox4_32_10_t>(
      1234, 7, 1,
      {554151165, .91278, .11688, -1.6059, -.8218, .2548, 1.46167, -1.20810, -.51649, .0926, 3709268149, 2293126574});
  expect_draws<curandStatePhilox4_32_10_t>(
      0xdeadbeefcafe1235, ~0ull, 0xdeadbeefcafe1235,
      {1415221377, .23783, .55905, .6362, -.3387, .3395, .89739, -.41066, -.18405, -.0545, 2799111855, 2225740974});
}

__device__ unsigned fourth_of_four(int offset) {
  curandStatePhilox4_32_10_t state;
  curand_init(0, 0, offset, &state);
  return curand4(&state).w;
}

CASE(four_at_a_time) { EXPECT_IN_BLOCK(2, fourth_of_four(t), t ? 0xf8e4cca4u : 0x9b00dbd8u); }
