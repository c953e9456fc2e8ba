// The quantization family's kernel: a loop over rows that feeds one of two sinks.
#pragma once

#include <cstdint>

#include "cuda/common/groups.cuh"
#include "cuda/quant/launch.h"
#include "cuda/quant/sinks.cuh"
#include "cuda/quant/thread.cuh"
#include "cuda/runtime/launch.cuh"

namespace tilewright::cuda {

template <class Thread, class RowSink>
__global__ void __maxnreg__(Thread::kShape.registers)
    quant_kernel(const __grid_constant__ QuantLaunch launch,
                 const __grid_constant__ QuantProblem problem) {
  extern __shared__ uint4 shared[];
  const std::uint32_t shared_base = shared_address(shared);
  const Thread thread(problem, launch.schedule, launch.slots, shared_base);
  const Rows& rows = thread.rows();
  RowSink sink(problem, launch, thread,
               shared_base + threads_in_block() * launch.schedule.thread_bytes);

  // The activation scale is loaded a step ahead.
  const RowOperand& activation_scale = problem.operands[kActivationScale];
  const auto scales = thread.pointer(kActivationScale);
  const int scale_count = Thread::kInputs == 2 && activation_scale.present ? rows.count : 0;
  std::uint32_t next_scale = __float_as_uint(1.0F);
  const auto load_scale = [&](int step) {
    if (step < scale_count) next_scale = load_float_bits(scales.at(step), activation_scale.dtype);
  };

  thread.prefetch_start();
  sink.connect();
  pdl_wait_and_launch_dependents();
  load_scale(0);
  // Each row's copies are one batch, which the sink closes after it has freed their stage.
#pragma unroll 1
  for (int step = 0; step < 2; ++step) {
    thread.fetch_row(step);
    cp_async_commit();
  }

  GroupCursor cursor;
  QuantRow row{};
  while (row.step < rows.steps) {
    // Here a thread may have come to a new group, or to the end of its rows.
    const bool exists = row.step < rows.count;
    row.exists = exists;
    row.computed = exists ? thread.columns().count : 0;
    std::int64_t steady = exists ? rows.count - row.step : 1;
    bool new_group = row.step == 0;
    int group = 0;
    if (problem.groups.present) {
      new_group = cursor.seek(problem.groups, problem.rows, rows.at(row.step));
      group = cursor.group();
      if (group == problem.groups.count) row.computed = 0;
      steady = min(steady, steps_in(cursor.end() - rows.at(row.step)));
    }
    if (row.computed > 0) {
      if (new_group) thread.fetch_parameters(group);
      sink.fetch_parameters(row.step, group, new_group);
      if (new_group && launch.slots.stages > 0) cp_async_wait_all();
    }

    // Until then, nothing changes for any thread of the warp.
    if (sink.changes_every_row()) steady = 1;
    const int end = row.step + __reduce_min_sync(kAllLanes, static_cast<int>(steady));
#pragma unroll 1
    do {
      row.activation_scale = widen(next_scale, activation_scale.dtype);
      load_scale(row.step + 1);
      thread.await_row();
      sink.consume(row);
    } while (++row.step < end);
  }
  sink.flush(rows.steps - 1);
}

template <int kBytes, Pairing kPairing, bool kPlain>
void launch_for_layout(const QuantProblem& problem, const RowTiling& tiling, const Queue& queue,
                       Pass pass) {
  using Thread = QuantThread<kBytes, kPairing, kPlain>;
  const QuantLaunch arguments{.schedule = Schedule(problem, tiling),
                              .slots = Thread::lay_out(problem, tiling),
                              .pass = pass,
                              .amaxes = static_cast<std::uint32_t*>(queue.workspace)};
  const GpuGrid& grid = tiling.gpu;
  const LaunchShape shape{
      .grid = dim3(grid.column_blocks, grid.row_blocks),
      .block = dim3(grid.team_threads, grid.segments_per_block, grid.rows_per_block),
      .cluster = grid.cluster,
      .shared_bytes = grid.shared_bytes};
  if (problem.sink != Sink::kDynamic) {
    launch<quant_kernel<Thread, StreamSink<Thread>>>(shape, queue, arguments, problem);
  } else if constexpr (kBytes > 1) {  // Codes are only ever dequantized.
    launch<quant_kernel<Thread, DynamicSink<Thread>>>(shape, queue, arguments, problem);
  }
}

template <int kBytes, Pairing kPairing>
void launch_quant(const QuantProblem& problem, const RowTiling& tiling, const Queue& queue,
                  Pass pass) {
  if (QuantThread<kBytes, kPairing, true>::is_plain(problem, tiling)) {
    launch_for_layout<kBytes, kPairing, true>(problem, tiling, queue, pass);
  } else {
    launch_for_layout<kBytes, kPairing, false>(problem, tiling, queue, pass);
  }
}

}  // namespace tilewright::cuda
