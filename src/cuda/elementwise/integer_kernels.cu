// Integer functions, functions of a float's bits, casts and lookups.

#include "cuda/elementwise/formats.cuh"
#include "numeric/integers.h"

namespace tilewright::cuda {
namespace {

// As many as leave each thread the registers that it needs.
template <class Thread>
constexpr int kResidentBlocks = (Thread::kIsPlain ? 5 : 4) - (Thread::kWidest == 1 ? 1 : 0);

// Every operand has elements of one size.
template <class Thread>
__global__ __launch_bounds__(kElementwiseThreads, kResidentBlocks<Thread>) void apply_to_words(
    const __grid_constant__ ElementwiseLaunch launch) {
  constexpr int kBytes = Thread::kWidest;
  using Unsigned = UnsignedOf<kBytes>;
  const Thread thread(launch, blockIdx.x);
  pdl_wait_and_launch_dependents();
  Packets inputs[kMaxInputs]{};
#pragma unroll
  for (int i = 0; i < kMaxInputs; ++i) {
    if (i < launch.inputs) inputs[i] = thread.load(i + 1);
  }
#pragma unroll
  for (int i = 0; i < kMaxInputs; ++i) {
    if (i < launch.inputs) thread.spread(i + 1, inputs[i]);
  }
  Packets results{};
  const auto each = [&]<class Element>(Element /*zero*/, const auto& formula) {
#pragma unroll
    for (int i = 0; i < Thread::kValues; ++i) {
      const int packet = i / Thread::kPerPacket;
      const int at = i % Thread::kPerPacket;
      set_element(results[packet], at,
                  formula(element_of<Element>(inputs[0][packet], at),
                          element_of<Element>(inputs[1][packet], at),
                          element_of<Element>(inputs[2][packet], at)));
    }
  };
  const DType dtype = launch.operands[0].dtype;
  if (launch.lanes == Lanes::kIntegers) {
    with_function<Lanes::kIntegers>(
        launch.function,
        [&]<Function kFunction>(std::integral_constant<Function, kFunction> /*constant*/) {
          const auto formula = [](auto a, auto b, auto c) {
            return scalar::evaluate_integers<kFunction>(a, b, c);
          };
          if (scalar::minds_sign(kFunction) && is_signed_integer(dtype)) {
            each(std::make_signed_t<Unsigned>{}, formula);
          } else {
            each(Unsigned{}, formula);
          }
        });
  } else if constexpr (kBytes == 2 || kBytes == 4) {
    const auto infinity = static_cast<Unsigned>(scalar::infinity_of(dtype));
    with_function<Lanes::kFloatBits>(
        launch.function,
        [&]<Function kFunction>(std::integral_constant<Function, kFunction> /*constant*/) {
          each(Unsigned{}, [&](Unsigned a, Unsigned b, Unsigned /*c*/) {
            return scalar::evaluate_float_bits<kFunction>(a, b, infinity);
          });
        });
  }
  thread.store(results);
}

template <int kBytes, class Value, int kValues>
__device__ __forceinline__ Packets convert_values(const Value (&values)[kValues], DType dtype) {
  Packets packets{};
  if (!scalar::is_narrow_float(dtype)) {
    scalar::with_plain_type<kBytes>(
        dtype, [&]<class Target>(Target /*zero*/) { packets = pack_as<Target>(values); });
    return packets;
  }
  float odd[kValues];
#pragma unroll
  for (int i = 0; i < kValues; ++i) odd[i] = scalar::round_to_odd(values[i]);
  if constexpr (kBytes > 1) {
    if (dtype != DType::kFloat8E4M3) return pack_narrow<2>(odd, dtype);
  }
  return pack_narrow<1>(odd, dtype);
}

// The source is first widened to a type that holds all of its kind.
template <class Thread>
__global__ __launch_bounds__(kElementwiseThreads, kResidentBlocks<Thread>) void cast(
    const __grid_constant__ ElementwiseLaunch launch) {
  constexpr int kBytes = Thread::kWidest;
  const Thread thread(launch, blockIdx.x);
  pdl_wait_and_launch_dependents();
  Packets packets = thread.load(1);
  thread.spread(1, packets);
  const DType source = launch.operands[1].dtype;
  const auto convert_by = [&]<class Value>(Value /*zero*/) {
    Value values[Thread::kValues]{};
    if constexpr (std::is_same_v<Value, float>) {
      if (source == DType::kFloat8E4M3) unpack_narrow<1>(packets, source, values);
      if constexpr (kBytes > 1) {
        if (launch.operands[1].bytes == 2) unpack_narrow<2>(packets, source, values);
      }
    }
    scalar::with_plain_type<sizeof(Value) < kBytes ? sizeof(Value) : kBytes>(
        source, [&]<class Source>(Source /*zero*/) {
          if constexpr (std::is_same_v<Source, Value> ||
                        (std::is_signed_v<Value> && std::is_integral_v<Value> &&
                         !std::is_floating_point_v<Source>)) {
            unpack_as<Source>(packets, values);
          }
        });
    packets = convert_values<kBytes>(values, launch.operands[0].dtype);
  };
  using Unsigned = UnsignedOf<kBytes>;
  if (source == DType::kFloat64) {
    if constexpr (kBytes == 8) convert_by(double{});
  } else if (is_float(source)) {
    convert_by(float{});
  } else if (is_integer(source) && !is_signed_integer(source) &&
             launch.operands[1].bytes == kBytes) {
    convert_by(Unsigned{});
  } else {
    convert_by(std::make_signed_t<Unsigned>{});
  }
  thread.store(packets);
}

template <class Thread>
__global__ __launch_bounds__(kElementwiseThreads, kResidentBlocks<Thread>) void look_up(
    const __grid_constant__ ElementwiseLaunch launch) {
  constexpr int kBytes = Thread::kWidest;
  extern __shared__ uint4 shared[];
  const LookupTable& table = launch.table;
  const ElementwiseLaunch::Operand& index = launch.operands[1];
  const Thread thread(launch, blockIdx.x);
  pdl_wait_and_launch_dependents();
  Packets packets = thread.load(1);
  if (launch.stages_table) {
    with_size<kBytes>(launch.operands[0].bytes, [&]<class Element>(Element /*zero*/) {
      for (int i = static_cast<int>(threadIdx.x); i <= table.size; i += kElementwiseThreads) {
        reinterpret_cast<Element*>(shared)[i] =
            i < table.size ? read_element<Element>(table.data + i * table.stride)
                           : static_cast<Element>(table.fill);
      }
    });
    __syncthreads();
  }
  thread.spread(1, packets);

  // Taken as unsigned, a negative index is past the last one that its dtype reaches.
  using Place = UnsignedOf<kBytes == 8 ? 8 : 4>;
  Place places[Thread::kValues];
  with_size<kBytes>(index.bytes, [&]<class Unsigned>(Unsigned /*zero*/) {
    unpack_as<Unsigned>(packets, places);
  });
  const int bits = 8 * index.bytes - (is_signed_integer(index.dtype) ? 1 : 0);
  const std::int64_t reach = bits < 63 ? min(table.size, std::int64_t{1} << bits) : table.size;
  const auto last = static_cast<Place>(reach - 1);
  with_size<kBytes>(launch.operands[0].bytes, [&]<class Element>(Element /*zero*/) {
    Element found[Thread::kValues];
    if (launch.stages_table) {
#pragma unroll
      for (int i = 0; i < Thread::kValues; ++i) {
        found[i] = reinterpret_cast<const Element*>(
            shared)[reach > 0 && places[i] <= last ? static_cast<int>(places[i])
                                                   : static_cast<int>(table.size)];
      }
    } else {
#pragma unroll
      for (int i = 0; i < Thread::kValues; ++i) {
        found[i] = reach > 0 && places[i] <= last
                       ? read_element<Element>(table.data +
                                               static_cast<std::int64_t>(places[i]) * table.stride)
                       : static_cast<Element>(table.fill);
      }
    }
    packets = pack_as<Element>(found);
  });
  thread.store(packets);
}

}  // namespace

void launch_integers(const ElementwiseLaunch& arguments, const ElementwiseTiling& tiling,
                     const Queue& queue) {
  with_thread_type<1, 2, 4, 8>(tiling, [&]<class Thread>(std::type_identity<Thread> /*type*/) {
    if (arguments.lanes == Lanes::kCast) {
      launch<cast<Thread>>(shape_of(tiling), queue, arguments);
    } else if (arguments.lanes == Lanes::kLookup) {
      launch<look_up<Thread>>(shape_of(tiling), queue, arguments);
    } else {
      launch<apply_to_words<Thread>>(shape_of(tiling), queue, arguments);
    }
  });
}

}  // namespace tilewright::cuda
