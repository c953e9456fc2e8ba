// Takes a strip of the elementwise engine in steps of kCpuStep elements.
// Included once for each instruction set.

#if defined(TILEWRIGHT_CPU_ELEMENTWISE_STEPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_CPU_ELEMENTWISE_STEPS_INL_H
#undef TILEWRIGHT_CPU_ELEMENTWISE_STEPS_INL_H
#else
#define TILEWRIGHT_CPU_ELEMENTWISE_STEPS_INL_H
#endif

#include <array>
#include <atomic>

#include "core/bytes.h"
#include "cpu/elementwise/kernels.h"
#include "cpu/simd/memory-inl.h"
#include "plan/hardware.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

/// A step of the widest elements.
struct alignas(kCacheLineBytes) StepBuffer {
  std::array<std::byte, kCpuStep * sizeof(std::uint64_t)> bytes;
};

using StepInputs = std::array<const std::byte*, kMaxInputs>;

HWY_INLINE void repeat_element(const std::byte* element, int bytes, StepBuffer& buffer) {
  const std::uint64_t pattern = with_unsigned_type(bytes, [&]<class Unsigned>(Unsigned /*zero*/) {
    return read_element<Unsigned>(element) *
           (~std::uint64_t{0} / static_cast<Unsigned>(~Unsigned{0}));
  });
  for (std::size_t at = 0; at < std::size_t{kCpuStep} * bytes; at += sizeof(Float)) {
    store_lanes(hn::Set(hn::ScalableTag<std::uint64_t>(), pattern), &buffer.bytes[at], Whole{});
  }
}

/// Calls `step(inputs, result)`. Inputs past kInputs are the first one again.
template <int kInputs, class Step>
HWY_INLINE void for_each_step_of(const ElementStrip& shared, const Step& step) {
  // A load that is wider than the store before it would have to wait for the cache.
  constexpr int kPieceBytes = 16;
  const hn::FixedTag<float, kPieceBytes / sizeof(float)> piece;
  // The result might alias the shared one, whose fields would be loaded again at every step.
  const ElementStrip strip = shared;
  const std::int64_t result_bytes = size_of(strip.dtype);
  const std::int64_t last = strip.count - kCpuStep;
  const bool overlaps = strip.count % kCpuStep != 0;
  std::array<StepBuffer, kInputs> repeated;  // NOLINT(*-member-init)
  StepBuffer pending;                        // NOLINT(*-member-init)
  StepBuffer outgoing;                       // NOLINT(*-member-init)
  std::array<std::int64_t, kInputs> sizes{};
  bool waits = false;
  for (int i = 0; i < kInputs; ++i) {
    sizes[i] = strip.inputs[i].repeats ? 0 : size_of(strip.inputs[i].dtype);
    waits |= overlaps && strip.inputs[i].data == strip.result;
  }

  for (std::int64_t row = 0; row < strip.rows; ++row) {
    StepInputs starts{};
    HWY_UNROLL(4)
    for (int i = 0; i < kInputs; ++i) {
      const ElementStrip::Input& input = strip.inputs[i];
      starts[i] = input.data + row * input.row_stride;
      if (!input.repeats) continue;
      if (row == 0 || input.row_stride != 0)
        repeat_element(starts[i], size_of(input.dtype), repeated[i]);
      starts[i] = repeated[i].bytes.data();
    }
    std::byte* result = strip.result + row * strip.row_stride;
    // A last step that overlaps the one before goes first, and waits if the result is an input.
    for (std::int64_t next = overlaps ? -kCpuStep : 0; next <= last; next += kCpuStep) {
      const std::int64_t first = next < 0 ? last : next;
      StepInputs inputs{};
      HWY_UNROLL(4)
      for (int i = 0; i < kMaxInputs; ++i) {
        inputs[i] = i < kInputs ? starts[i] + first * sizes[i] : inputs[0];
        if (i < kInputs && strip.prefetches) prefetch_ahead(inputs[i], kCpuStep * sizes[i]);
      }
      std::byte* place = result + first * result_bytes;
      std::byte* buffer = (next < 0 ? pending : outgoing).bytes.data();
      const bool buffered = next < 0 ? waits : strip.streams;
      step(inputs, buffered ? buffer : place);
      if (next < 0 || !strip.streams) continue;
      for (std::int64_t at = 0; at < kCpuStep * result_bytes; at += kPieceBytes) {
        stream_floats(load_lanes(piece, buffer + at, Whole{}), place + at);
      }
    }
    for (std::int64_t at = 0; waits && at < kCpuStep * result_bytes; at += kPieceBytes) {
      store_lanes(load_lanes(piece, &pending.bytes[at], Whole{}), result + last * result_bytes + at,
                  Whole{});
      // Or GCC makes this loop a string instruction, which takes longer to start than a short row.
      std::atomic_signal_fence(std::memory_order_seq_cst);
    }
  }
}

/// Applies a scalar formula of three elements, in a form that compilers vectorize. Every step is
/// whole, so no element takes a scalar path that might round in another way.
template <class Element, int kInputs, class Formula>
HWY_INLINE void map_strip(const ElementStrip& strip, const Formula& formula) {
  for_each_step_of<kInputs>(strip, [&](StepInputs inputs, std::byte* result) {
    const std::byte* a = inputs[0];
    const std::byte* b = inputs[1];
    const std::byte* c = inputs[2];
#pragma omp simd
    for (std::size_t i = 0; i < kCpuStep; ++i) {
      const std::size_t at = i * sizeof(Element);
      const auto value = formula(read_element<Element>(a + at), read_element<Element>(b + at),
                                 read_element<Element>(c + at));
      write_element(result + i * sizeof value, value);
    }
  });
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
