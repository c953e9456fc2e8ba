// The row strategies, for the quantization family.

#include <algorithm>
#include <bit>

#include "core/integer.h"
#include "cpu/backend.h"
#include "cpu/quant/worker.h"
#include "cpu/runtime/thread_pool.h"
#include "numeric/scalar.h"

namespace tilewright::cpu {
namespace {

class QuantRun {
 public:
  QuantRun(const QuantProblem& problem, const RowTiling& tiling)
      : problem_(problem),
        tiling_(tiling),
        kernels_(row_kernels(problem.operands[kX].dtype, problem.operands[kY].dtype,
                             problem.sink == Sink::kRescale)) {}

  void stream() const {
    for_each_segment([](QuantWorker& worker, const Segment& segment, std::int64_t, float* values) {
      worker.compute(segment, values);
      worker.store(segment, values);
    });
  }

  void row_per_core() const {
    for_each_segment([&](QuantWorker& worker, const Segment& segment, std::int64_t, float* values) {
      encode(worker, segment, values, worker.compute(segment, values));
    });
  }

  // A tile's scales are found together, so that no span waits for its own two divisions.
  void short_rows() const {
    const CpuTiles& tiles = tiling_.cpu;
    run_tiles(tiles.tiles, tiling_.cores, [&](TileQueue& queue) {
      QuantWorker worker(problem_, kernels_);
      TileWalker walker(problem_, problem_.groups, tiling_);
      const std::int64_t most = tiles.rows_per_tile * tiles.spans_per_tile;
      const std::int64_t padded = round_up(most, kCpuStep);
      Buffer buffer;
      float* scales = buffer.reserve(2 * padded + most * tiles.pitch);
      float* inverses = scales + padded;
      float* values = inverses + padded;
      std::fill_n(scales, padded, 0.0F);
      queue.drain([&](std::int64_t tile) {
        std::int64_t count = 0;
        walker.for_each_segment(tile, [&](const Segment& segment) {
          scales[count] =
              std::bit_cast<float>(worker.compute(segment, values + count * tiles.pitch));
          ++count;
        });
        kernels_.find_scales(scales, inverses, count, problem_.operands[kY].dtype);
        std::int64_t index = 0;
        walker.for_each_segment(tile, [&](const Segment& segment) {
          worker.encode(segment, values + index * tiles.pitch, scales[index], inverses[index]);
          ++index;
        });
      });
    });
  }

  // Two rounds, which meet in each span's amax. Values are kept between them, or computed again.
  void share_rows(bool keeps_values, std::byte* workspace) const {
    auto* kept = reinterpret_cast<float*>(workspace);
    auto* amaxes = reinterpret_cast<std::uint32_t*>(
        kept + (keeps_values ? tiling_.cpu.tiles * tiling_.cpu.pitch : 0));
    std::fill_n(amaxes, problem_.rows * problem_.spans, 0);
    const auto amax_of = [&](const Segment& segment) -> auto& {
      return amaxes[segment.row * problem_.spans + segment.span];
    };
    const auto values_of = [&](std::int64_t tile, float* own) {
      return keeps_values ? kept + tile * tiling_.cpu.pitch : own;
    };
    for_each_segment(
        [&](QuantWorker& worker, const Segment& segment, std::int64_t tile, float* own) {
          raise_to(amax_of(segment), worker.compute(segment, values_of(tile, own)));
        });
    for_each_segment(
        [&](QuantWorker& worker, const Segment& segment, std::int64_t tile, float* own) {
          if (!keeps_values) worker.compute(segment, own);
          encode(worker, segment, values_of(tile, own), amax_of(segment));
        });
  }

 private:
  // Gives `visit` its thread's worker, the segment, its tile, and room for its values.
  template <class Visit>
  void for_each_segment(const Visit& visit) const {
    run_tiles(tiling_.cpu.tiles, tiling_.cores, [&](TileQueue& queue) {
      QuantWorker worker(problem_, kernels_);
      TileWalker walker(problem_, problem_.groups, tiling_);
      Buffer buffer;
      float* values = buffer.reserve(tiling_.cpu.pitch);
      queue.drain([&](std::int64_t tile) {
        walker.for_each_segment(
            tile, [&](const Segment& segment) { visit(worker, segment, tile, values); });
      });
    });
  }

  void encode(QuantWorker& worker, const Segment& segment, const float* values,
              std::uint32_t amax) const {
    const scalar::DynamicScale found =
        scalar::dynamic_scale(std::bit_cast<float>(amax), problem_.operands[kY].dtype);
    worker.encode(segment, values, found.scale, found.inverse);
  }

  const QuantProblem& problem_;
  const RowTiling& tiling_;
  RowKernels kernels_;
};

}  // namespace

void run(const QuantProblem& problem, const RowTiling& tiling, std::byte* workspace) {
  const QuantRun quant(problem, tiling);
  switch (tiling.strategy) {
    case RowStrategy::kStream:
      quant.stream();
      break;
    case RowStrategy::kShortRows:
      quant.short_rows();
      break;
    case RowStrategy::kRowPerCore:
      quant.row_per_core();
      break;
    case RowStrategy::kSplitRow:
    case RowStrategy::kTwoPass:
      quant.share_rows(tiling.strategy == RowStrategy::kSplitRow, workspace);
      break;
  }
}

}  // namespace tilewright::cpu
