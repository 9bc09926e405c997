// Conversions, mathematical functions, intrinsics and half types.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cuda/std/limits>

#include "expect.h"

__device__ int by_initializer(float x) {
  const int unused = 1, i = floorf(x);
  return i * unused;
}

CASE(conversions_to_integers_saturate) {
  EXPECT_ON_DEVICE((int)opaque(INFINITY), INT_MAX);
  EXPECT_ON_DEVICE((int)-opaque(3e9f), INT_MIN);
  EXPECT_ON_DEVICE((int)opaque(NAN), 0);
  EXPECT_ON_DEVICE((int)opaque(double(NAN)), INT_MIN);
  EXPECT_ON_DEVICE((int64_t)opaque(NAN), INT64_MIN);
  EXPECT_ON_DEVICE(0 + int(opaque(3e9)), INT_MAX);
  EXPECT_ON_DEVICE(static_cast<unsigned int>(opaque(-2.5f)), 0);
  EXPECT_ON_DEVICE((uint32_t)opaque(5e9f), UINT_MAX);
  EXPECT_ON_DEVICE((unsigned long long)opaque(-1e30), 0);
  EXPECT_ON_DEVICE((long long)opaque(1e30f), INT64_MAX);
  EXPECT_ON_DEVICE((unsigned char)opaque(-3.f), 0);
  EXPECT_ON_DEVICE((unsigned char)opaque(300.f), 44);
  EXPECT_ON_DEVICE(by_initializer(opaque(1e20f)), INT_MAX);
  EXPECT_ON_DEVICE(7 / (int)opaque(2.9f) * 2, 6);
  EXPECT_ON_DEVICE(__float2int_rn(opaque(2.5f)) + 10 * __float2int_ru(opaque(2.1f)) + 100 * __float2int_rd(opaque(-.1f)), -68);
  EXPECT_ON_DEVICE(__float2uint_rz(opaque(-1.f)), 0);
}

CASE(bits) {
  EXPECT_ON_DEVICE(__popc(0xf0f1) + 100 * __clz(opaque(0)) + 10000 * __ffs(8), 43209);
  EXPECT_ON_DEVICE(__brev(0x12345678), 0x1e6a2c48);
  EXPECT_ON_DEVICE(__brevll(6) >> 32, 0x60000000);
  EXPECT_ON_DEVICE(__byte_perm(0x33221100, 0x77665544, 0x0572), 0x00557722);
  EXPECT_ON_DEVICE(__funnelshift_l(0x80000000, 1, 33) + __funnelshift_r(16, 0, 2), 7);
  EXPECT_ON_DEVICE(__umulhi(0x80000000, 6) + __mulhi(-1, 5) + __umul64hi(1ull << 63, 8), 6);
  EXPECT_ON_DEVICE(__mul24(0x1ffffff, 3), -3);
  EXPECT_ON_DEVICE(__dp4a(0x01ff0203, 0x02020202, 100), 110);
  EXPECT_ON_DEVICE(__float_as_int(1.f), 0x3f800000);
  EXPECT_ON_DEVICE(__hiloint2double(__double2hiint(0.1), __double2loint(0.1)), 0.1);
}

#define EXPECT_NEAR(got, wanted) EXPECT_ON_DEVICE(fabs((got) / (wanted) - 1) < 2e-6, true)

CASE(mathematics) {
  EXPECT_ON_DEVICE(min(opaque(NAN), 1.f) + fmaxf(2.f, opaque(NAN)) + max(1.f, 3.0), 6);
  EXPECT_ON_DEVICE(min(-1, 2u), 2);
  EXPECT_ON_DEVICE(abs(opaque(-1.5f)), 1.5);
  EXPECT_ON_DEVICE(sizeof(exp(1.f)) + sizeof(rsqrt(1.f)) + sizeof(rsqrt(1.0)), 16);
  EXPECT_ON_DEVICE(__saturatef(opaque(NAN)) + __saturatef(7), 1);
  EXPECT_ON_DEVICE(sinpif(opaque(3.f)) + cospi(opaque(2.5)) + cospif(opaque(-3.f)), -1);
  EXPECT_ON_DEVICE(__fmul_ru(opaque(0.1f), 0.1f) > __fmul_rd(opaque(0.1f), 0.1f), true);
  EXPECT_ON_DEVICE(__fadd_rn(__fmul_rn(opaque(0.1f), 0.1f), -(0.1f * 0.1f)), 0);
  EXPECT_ON_DEVICE(__int2float_rz(opaque(16777219)), 16777218);
  EXPECT_NEAR(rsqrtf(opaque(4.f)) * __expf(1) * __fdividef(1, 2), 0.67957046);
  EXPECT_NEAR(erfinvf(opaque(0.3f)), 0.27246271);
  EXPECT_NEAR(erfinv(opaque(-0.999)), -2.32675377);
  EXPECT_NEAR(normcdfinv(opaque(1e-10)), -6.36134090);
  EXPECT_NEAR(normcdff(opaque(1.f)) * exp10f(2) * norm3df(1, 2, 2), 252.403424);
}

CASE(halves) {
  EXPECT_ON_DEVICE(__half_as_ushort(__float2half(opaque(1.f / 3))), 0x3555);
  EXPECT_ON_DEVICE(__half_as_ushort(__float2half(opaque(65520.f))), 0x7c00);
  EXPECT_ON_DEVICE(__half_as_ushort(__float2half_rz(opaque(1e9f))), 0x7bff);
  EXPECT_ON_DEVICE(__half_as_ushort(__float2half_ru(opaque(1e-9f))), 1);
  EXPECT_ON_DEVICE(__half2float(__ushort_as_half(0x8003)), -3 * 0x1p-24);
  EXPECT_ON_DEVICE(__half_as_ushort(__double2half(opaque(1 + 0x1p-11 + 0x1p-40))), 0x3c01);
  EXPECT_ON_DEVICE(float(half(2048) + half(1.f) + half(1.0)), 2048);
  EXPECT_ON_DEVICE(float(__hfma(half(3.f), half(683.f), half(-2048.f))), 1);
  EXPECT_ON_DEVICE(__high2float(__hmul2(__floats2half2_rn(1, 2), __float2half2_rn(3)) - make_half2(1.f, 1.f)), 5);
  EXPECT_ON_DEVICE(__hlt(half(1.f), half(2.f)) + __hisnan(hsqrt(half(-1.f))) + __half2int_rd(half(-0.5f)), 1);
  EXPECT_ON_DEVICE((int)half(opaque(INFINITY)), INT_MAX);
  EXPECT_ON_DEVICE(__bfloat16_as_ushort(__float2bfloat16(opaque(1.01171875f))), 0x3f82);
  EXPECT_ON_DEVICE(float(__hadd(nv_bfloat16(256.f), nv_bfloat16(1.f))), 256);
  EXPECT_ON_DEVICE(__bfloat1622float2(__hadd2(__floats2bfloat162_rn(1, 2), __bfloat162bfloat162(1.f))).y, 3);
  EXPECT_IN_BLOCK(32, float(__shfl_xor_sync(~0u, half(t), 1)), t ^ 1);
  EXPECT_IN_BLOCK(2, make_half2(1.f, 2.f) != make_half2(t + 1.f, 3.f), t);
}

CASE(limits_of_halves) {
  using Half = cuda::std::numeric_limits<half>;
  using BFloat = cuda::std::numeric_limits<nv_bfloat16>;
  Array<float> limits{Half::min(), Half::max(), Half::lowest(), Half::epsilon(), BFloat::lowest(), BFloat::infinity()};
  EXPECT_ALL(limits, 0x1p-14f, 65504, -65504, 0x1p-10f, -0x1.fep127f, INFINITY);
}

__global__ void add_halves(half* one, half2* pair) { atomicAdd(one + 1, half(1.f)), atomicAdd(pair, half2(1.f, 2.f)); }

CASE(atomics_on_halves) {
  Array<half> one(2);
  Array<half2> pair(1);
  add_halves<<<4, 25>>>(one.data, pair.data);
  EXPECT(float(one[0]) + float(one[1]) + float(pair[0].y), 300);
}
