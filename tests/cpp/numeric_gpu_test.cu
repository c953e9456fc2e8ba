// The GPU's instructions against the arithmetic that they stand in for.

#include <gtest/gtest.h>

#include <cstdint>

#include "cuda/arch/convert.cuh"
#include "cuda/arch/fast_math.cuh"
#include "cuda/backend.h"
#include "cuda/runtime/harness.h"
#include "numeric/scalar.h"
#include "tilewright/platform.h"

namespace tilewright::cuda {
namespace {

using scalar::bits_of;

template <class Holds>
__global__ void find_failure(std::uint64_t* failure) {
  const std::uint64_t threads = std::uint64_t{gridDim.x} * blockDim.x;
  for (std::uint64_t bits = blockIdx.x * blockDim.x + threadIdx.x; bits >> 32 == 0;
       bits += threads) {
    if (!Holds()(scalar::from_bits(bits))) *failure = bits | (1ULL << 32);
  }
}

class GpuNumeric : public testing::Test {
 protected:
  void SetUp() override {
    if (cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  }

  template <class Holds>
  static void expect_for_every_float() {
    std::uint64_t failure = 0;
    const auto memory = allocate(sizeof failure, 0);
    transfer(memory.get(), &failure, sizeof failure);
    find_failure<Holds><<<4096, 256>>>(reinterpret_cast<std::uint64_t*>(memory.get()));
    ASSERT_EQ(cudaGetLastError(), cudaSuccess);
    transfer(&failure, memory.get(), sizeof failure);
    EXPECT_EQ(failure, 0) << "fails for " << scalar::from_bits(failure);
  }
};

struct ReciprocalIsDivision {
  __device__ bool operator()(float x) const {
    const bool in_range = fabsf(x) >= 0x1p-125F && fabsf(x) <= 0x1p125F;
    return !in_range || scalar::reciprocal(x) == __fdiv_rn(1.0F, x);
  }
};

struct PackingIsEncoding {
  template <int kBytes>
  static __device__ bool same(float x, DType dtype, std::uint32_t code) {
    const float values[4] = {x, 0, 0, 0};
    std::uint32_t words[kBytes];
    pack<kBytes>(values, dtype, words);
    return words[0] == code % (1U << (8 * kBytes));
  }

  __device__ bool operator()(float x) const {
    return same<1>(x, DType::kInt8, scalar::encode_int8(x)) &&
           same<1>(x, DType::kFloat8E4M3, scalar::encode_float8(x)) &&
           same<2>(x, DType::kFloat16, scalar::encode_float16(x)) &&
           same<2>(x, DType::kBFloat16, scalar::encode_bfloat16(x));
  }
};

struct FastIsNearStrict {
  template <Activation kActivation>
  static __device__ bool near(float x) {
    const float strict = scalar::activate<kActivation>(x, 1.0F);
    const float fast = fast::activate<kActivation>(x, 1.0F);
    if (!isfinite(strict))
      return bits_of(scalar::canonical(fast)) == bits_of(scalar::canonical(strict));
    return fabsf(fast - strict) <= 0x1p-15F * fabsf(strict) + 0x1p-118F;
  }

  __device__ bool operator()(float x) const {
    return near<Activation::kSilu>(x) && near<Activation::kGelu>(x) &&
           near<Activation::kGeluTanh>(x);
  }
};

TEST_F(GpuNumeric, ReciprocalIsCorrectlyRounded) { expect_for_every_float<ReciprocalIsDivision>(); }
TEST_F(GpuNumeric, ConversionsGiveTheDefinedCodes) { expect_for_every_float<PackingIsEncoding>(); }
TEST_F(GpuNumeric, FastActivationsAreWithinTheirBound) {
  expect_for_every_float<FastIsNearStrict>();
}

}  // namespace
}  // namespace tilewright::cuda
