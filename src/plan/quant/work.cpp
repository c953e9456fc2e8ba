#include "plan/quant/work.h"

#include <algorithm>
#include <cstdint>

namespace tilewright {

Realigning::Realigning(const QuantProblem& problem) {
  const auto thread = quant_thread_shape(size_of(problem.operands[kX].dtype), problem.pairing);
  if (problem.span <= kWarpThreads / 2 * thread.values) return;  // Teams are less than a warp.
  const int spread = problem.pairing == Pairing::kInterleaved ? 2 : 1;
  // Measured on an H100: requests of half a run are still quicker than a staging tile, if they have
  // the 4 bytes that an asynchronous copy needs.
  const auto needs_staging = [&](QuantOperand index, int run, std::int64_t columns) {
    const RowOperand& operand = problem.operands.at(index);
    const int size = size_of(operand.dtype);
    std::int64_t offsets =
        reinterpret_cast<std::intptr_t>(operand.data) | operand.row_stride | columns * size;
    for (const std::int64_t stride : problem.outer_strides.at(index)) offsets |= stride;
    return operand.column_stride == size &&
           offsets % std::max(run * size / 2, std::min(run * size, 4)) != 0;
  };
  const std::int64_t ends = problem.columns | problem.span;
  x = needs_staging(kX, thread.packet * spread,
                    ends * spread | problem.gate_column | problem.linear_column);
  if (needs_staging(kY, thread.packet, ends)) {
    y_bytes = problem.sink == Sink::kDynamic ? thread.values
                                             : kChunk * size_of(problem.operands[kY].dtype);
  }
}

RowWork quant_work(const QuantProblem& problem) {
  const auto& operands = problem.operands;
  const int element_bytes = size_of(operands[kX].dtype);
  const int inputs = problem.pairing == Pairing::kNone ? 1 : 2;
  int parameters = 0;
  if (operands[kWeightScale].present) parameters += inputs;
  if (operands[kBias].present) parameters += inputs;
  if (operands[kSmoothScale].present) ++parameters;
  if (varies_by_column(operands[kStaticScale])) ++parameters;
  if (varies_by_column(operands[kStaticOffset])) ++parameters;
  const QuantThreadShape thread = quant_thread_shape(element_bytes, problem.pairing);
  const int realigning_bytes = Realigning(problem).thread_bytes();
  const bool reduces = problem.sink == Sink::kDynamic;
  const bool gates_16_bits = inputs == 2 && element_bytes == 2 && !problem.gate.fast;
  return {.shape = static_cast<const RowShape&>(problem),
          .reduces = reduces,
          .input_bytes = inputs * element_bytes,
          .parameter_bytes = 4 * parameters,
          .values_per_thread = thread.values,
          .packet = thread.packet,
          .rotation = problem.rotation,
          .registers = thread.registers,
          .realigning_bytes = realigning_bytes,
          .is_heavy = realigning_bytes > 0 || (gates_16_bits && reduces)};
}

int quant_tier(const QuantProblem& problem, const Platform& platform) {
  // CPUs have no exponential instruction, so there the strict code is the fast code too.
  return problem.gate.fast && platform.kind == Device::Kind::kCuda ? 2 : 1;
}

}  // namespace tilewright
