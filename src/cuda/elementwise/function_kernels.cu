// The elementwise functions that compute on floats. The function is a branch around all of a
// thread's values.

#include "cuda/arch/fast_math.cuh"
#include "cuda/elementwise/formats.cuh"
#include "numeric/functions.h"
#include "numeric/library.h"

namespace tilewright::cuda {
namespace {

// Too long to repeat for each value.
template <Function kFunction>
__device__ __noinline__ float call_library(float a, float b) {
  // Among lgamma's negative zeros, CUDA gives no bound for its float32 form.
  if (kFunction == Function::kLgamma && a > -10.001F && a < -2.264F)
    return static_cast<float>(::lgamma(double{a}));  // NOLINT(*-mt-unsafe)
  return scalar::call_c_library<kFunction>(a, b);
}

template <Function kFunction>
__device__ __forceinline__ float evaluate_fast(float x) {
  const float finite = scalar::above_negative_infinity(x);
  if constexpr (kFunction == Function::kSigmoid) {
    return fast::reciprocal(1.0F + fast::exp2(-fast::kLog2E * x));
  } else if constexpr (kFunction == Function::kSilu) {
    return fast::activate<Activation::kSilu>(finite, 1.0F);
  } else if constexpr (kFunction == Function::kGelu) {
    return fast::activate<Activation::kGelu>(finite, 1.0F);
  } else {
    static_assert(kFunction == Function::kGeluTanh);
    return fast::activate<Activation::kGeluTanh>(finite, 1.0F);
  }
}

template <Function kFunction>
constexpr bool kHasFastForm = info_of(kFunction).has_fast_form;  // NOLINT(*-c-style-cast)

// Only a second input can be an integer: the exponent of ldexp.
template <int kBytes, bool kMayBeInteger, int kValues>
__device__ __forceinline__ void widen(const Packets& packets,
                                      const ElementwiseLaunch::Operand& operand,
                                      float (&values)[kValues]) {
  if (operand.reach == Reach::kNumber) {
#pragma unroll
    for (float& value : values) value = __uint_as_float(static_cast<std::uint32_t>(operand.bits));
  } else if (kMayBeInteger && !is_float(operand.dtype)) {
    with_size<kBytes>(operand.bytes, [&]<class Unsigned>(Unsigned /*zero*/) {
      if (is_signed_integer(operand.dtype)) {
        unpack_as<std::make_signed_t<Unsigned>>(packets, values);
      } else {
        unpack_as<Unsigned>(packets, values);
      }
    });
  } else if (kBytes == 2 || operand.bytes == 2) {
    unpack_narrow<2>(packets, operand.dtype, values);
  } else if constexpr (kBytes >= 4) {
    unpack_as<float>(packets, values);
  }
}

// Only a function of one input has a result that isn't a float.
template <int kBytes, bool kMayBeInteger, int kValues>
__device__ __forceinline__ Packets narrow(const float (&values)[kValues], DType dtype) {
  if (kMayBeInteger && dtype == DType::kBool) return pack_as<scalar::Truth>(values);
  if constexpr (kBytes >= 4) {
    if (dtype == DType::kFloat32) return pack_as<float>(values);
    if (kMayBeInteger && dtype == DType::kInt32) return pack_as<std::int32_t>(values);
  }
  return pack_narrow<2>(values, dtype);
}

// As many blocks as leave each thread the registers that it needs.
template <class Thread>
constexpr int resident_blocks(int inputs) {
  if (!Thread::kIsPlain) return inputs == 3 ? 3 : 4;
  return Thread::kWidest > 2 ? 6 : 7 - inputs;
}

template <Lanes kLanes, int kInputs, class Thread>
__global__ __launch_bounds__(kElementwiseThreads, resident_blocks<Thread>(kInputs)) void apply(
    const __grid_constant__ ElementwiseLaunch launch) {
  constexpr int kBytes = Thread::kWidest;
  constexpr bool kOwn = kLanes == Lanes::kFloats;
  const Thread thread(launch, blockIdx.x);
  pdl_wait_and_launch_dependents();
  Packets packets[kInputs];
#pragma unroll
  for (int i = 0; i < kInputs; ++i) packets[i] = thread.load(i + 1);
  float values[kInputs][Thread::kValues];
#pragma unroll
  for (int i = 0; i < kInputs; ++i) {
    thread.spread(i + 1, packets[i]);
    if (i == 1) {
      widen<kBytes, kOwn && kInputs == 2>(packets[i], launch.operands[i + 1], values[i]);
    } else {
      widen<kBytes, false>(packets[i], launch.operands[i + 1], values[i]);
    }
  }
  float (&a)[Thread::kValues] = values[0];
  const float (&b)[Thread::kValues] = values[kInputs > 1 ? 1 : 0];
  const float (&c)[Thread::kValues] = values[kInputs - 1];
  with_function<kLanes, kInputs>(
      launch.function,
      [&]<Function kFunction>(std::integral_constant<Function, kFunction> /*constant*/) {
        if constexpr (kHasFastForm<kFunction>) {
          if (launch.fast) {
#pragma unroll
            for (float& value : a) value = evaluate_fast<kFunction>(value);
            return;
          }
        }
#pragma unroll
        for (int i = 0; i < Thread::kValues; ++i) {
          if constexpr (kOwn) {
            a[i] = scalar::evaluate<kFunction>(a[i], b[i], c[i]);
          } else {
            a[i] = call_library<kFunction>(a[i], b[i]);
          }
        }
      });
  thread.store(narrow < kBytes, kOwn && kInputs == 1 > (a, launch.operands[0].dtype));
}

template <Lanes kLanes, int kInputs, int... kSizes>
void launch_sized(const ElementwiseLaunch& arguments, const ElementwiseTiling& tiling,
                  const Queue& queue) {
  with_thread_type<kSizes...>(tiling, [&]<class Thread>(std::type_identity<Thread> /*type*/) {
    launch<apply<kLanes, kInputs, Thread>>(shape_of(tiling), queue, arguments);
  });
}

}  // namespace

void launch_floats(const ElementwiseLaunch& arguments, const ElementwiseTiling& tiling,
                   const Queue& queue) {
  constexpr std::array kOwn = {launch_sized<Lanes::kFloats, 1, 2, 4>,
                               launch_sized<Lanes::kFloats, 2, 2, 4, 8>,
                               launch_sized<Lanes::kFloats, 3, 2, 4>};
  constexpr std::array kLibrary = {launch_sized<Lanes::kLibrary, 1, 2, 4>,
                                   launch_sized<Lanes::kLibrary, 2, 2, 4>};
  const int index = arguments.inputs - 1;
  (arguments.lanes == Lanes::kFloats ? kOwn.at(index) : kLibrary.at(index))(arguments, tiling,
                                                                            queue);
}

}  // namespace tilewright::cuda
