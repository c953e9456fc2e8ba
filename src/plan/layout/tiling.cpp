#include "plan/layout/tiling.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <tuple>
#include <utility>

#include "plan/layout/heuristics.h"
#include "plan/schedule.h"

namespace tilewright {
namespace {

// In the order of CopyStrategy.
constexpr std::array<std::string_view, 5> kStrategyNames = {"copy", "n_last", "gather", "small",
                                                            "elements"};

// Where the strategies cross, as measured on an H100 and on Zen 3.
struct Thresholds {
  std::int64_t small_units;
  std::int64_t long_run_bytes;
};
constexpr Thresholds kOnGpu{.small_units = 128 << 10, .long_run_bytes = 64};
constexpr Thresholds kOnCpu{.small_units = 1024, .long_run_bytes = 64};

// The bytes that are contiguous on both sides.
std::int64_t shared_run_bytes(const CopyTiling& tiling) {
  const CopyAxis& first = tiling.axes[0];
  const bool stays = first.source == tiling.unit_bytes && first.target == tiling.unit_bytes;
  return (stays ? first.size : 1) * tiling.unit_bytes;
}

void widen_units(const CopyProblem& problem, bool must_align, CopyTiling& tiling) {
  const std::int64_t run_bytes = shared_run_bytes(tiling);
  std::uint64_t multiples = run_bytes | kPacketBytes;
  if (must_align) {
    multiples |= reinterpret_cast<std::uintptr_t>(problem.source) + tiling.source_origin;
    multiples |= reinterpret_cast<std::uintptr_t>(problem.target) + tiling.target_origin;
    for (int axis = 1; axis < tiling.rank; ++axis) {
      multiples |= tiling.axis(axis).source | tiling.axis(axis).target;
    }
  }
  const int unit = 1 << std::countr_zero(multiples);
  if (unit <= tiling.unit_bytes) return;
  tiling.unit_bytes = unit;
  tiling.axes[0] = {.size = run_bytes / unit, .source = unit, .target = unit};
  if (run_bytes == unit && tiling.rank > 1) {
    std::ranges::rotate(tiling.axes, tiling.axes.begin() + 1);
    --tiling.rank;
  }
}

std::pair<CopyStrategy, std::string_view> choose_strategy(const CopyProblem& problem,
                                                          const Platform& platform,
                                                          const CopyTiling& tiling) {
  const Techniques& allowed = platform.techniques;
  const Thresholds from = platform.kind == Device::Kind::kCpu ? kOnCpu : kOnGpu;
  const CopyAxis& first = tiling.axes[0];
  if (problem.clears) return {CopyStrategy::kElements, "there is nothing to read"};
  if (allowed.small_path && tiling.units() <= from.small_units) {
    return {CopyStrategy::kSmall, "the tensor is too small to pay for setting up tiles"};
  }
  if (first.target != tiling.unit_bytes) {
    return {CopyStrategy::kElements, "no axis of the output is contiguous"};
  }
  if (shared_run_bytes(tiling) >= from.long_run_bytes) {
    if (tiling.rank == 1 && allowed.plain_copy) {
      return {CopyStrategy::kPlain, "one axis is left after merging"};
    }
    if (tiling.rank > 1 && allowed.n_last) {
      return {CopyStrategy::kNLast, "the last axis stays last, and is long enough to move in runs"};
    }
  } else if (const int inner = innermost_in_source(tiling);
             inner < 0 || (inner == 0 && first.size * tiling.unit_bytes >= from.long_run_bytes)) {
    return {CopyStrategy::kElements, "the last axis stays last, but isn't contiguous in the input"};
  } else if (allowed.gather) {
    return {CopyStrategy::kGather,
            inner == 0 ? "the last axis is too short to move in runs, so tiles are permuted on chip"
                       : "the last axis moves, so tiles are permuted on chip"};
  }
  return {CopyStrategy::kElements, "the platform allows nothing better"};
}

}  // namespace

void set_axes(const CopyProblem& problem, const Techniques& techniques, CopyTiling& tiling) {
  Dims shape = problem.shape;
  std::array strides = {problem.target_strides,
                        problem.clears ? problem.target_strides : problem.source_strides};
  std::array<std::int64_t, 2> origins{};
  follow_first_operand(shape, strides, origins);
  if (techniques.merge_axes) merge_axes(shape, strides);
  tiling.shape = shape;
  tiling.target_origin = origins[0];
  tiling.source_origin = problem.clears ? 0 : origins[1];
  tiling.unit_bytes = problem.element_bytes;
  tiling.axes[0] = {.source = problem.element_bytes, .target = problem.element_bytes};
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    tiling.axes.at(tiling.rank++) = {
        .size = shape[axis], .source = strides[1][axis], .target = strides[0][axis]};
  }
  tiling.rank = std::max(tiling.rank, 1);
}

int innermost_in_source(const CopyTiling& tiling) {
  int best = -1;
  for (int index = 0; index < tiling.rank; ++index) {
    const std::int64_t stride = std::abs(tiling.axis(index).source);
    if (stride != 0 && (best < 0 || stride < std::abs(tiling.axis(best).source))) best = index;
  }
  return best;
}

Dims source_chain(const CopyTiling& tiling) {
  Dims chain{innermost_in_source(tiling)};
  for (int axis = 0; axis < tiling.rank; ++axis) {
    const CopyAxis& last = tiling.axis(chain.back());
    if (tiling.axis(axis).source == last.source * last.size && !has_axis(chain, axis)) {
      chain = chain.append(axis);
      axis = -1;
    }
  }
  return chain;
}

Dims target_chain(const CopyTiling& tiling) {
  Dims chain{0};
  for (int axis = 1; axis < tiling.rank; ++axis) {
    const CopyAxis& last = tiling.axis(axis - 1);
    if (tiling.axis(axis).target != last.target * last.size) break;
    chain = chain.append(axis);
  }
  return chain;
}

void give_up_tiles(CopyTiling& tiling) {
  tiling.strategy = CopyStrategy::kElements;
  tiling.reason = "gaps in the tensors leave no tile that is worth permuting on chip";
}

std::int64_t CopyTiling::units() const {
  std::int64_t count = 1;
  for (int index = 0; index < rank; ++index) count *= axis(index).size;
  return count;
}

std::int64_t CopyTiling::extent_of(std::int64_t index, int kind) const {
  const CopyAxis& along = axis(index);
  for (int cut = 0; cut < box.cuts.rank(); ++cut) {
    if (box.cuts[cut] == index && (kind >> cut) % 2 == 1) return (along.size - 1) % along.tile + 1;
  }
  return along.tile;
}

std::int64_t CopyTiling::count_of(const Dims& list, int kind) const {
  std::int64_t count = 1;
  for (const std::int64_t index : list) count *= extent_of(index, kind);
  return count;
}

Walk<2> CopyTiling::unit_walk() const {
  Walk<2> walk;
  for (int index = 0; index < rank; ++index) {
    walk.append(axis(index).size, {axis(index).source, axis(index).target});
  }
  return walk;
}

void lay_out(const Dims& list, std::int64_t first, const CopyTiling& tiling, AxisSteps& steps) {
  for (const std::int64_t axis : list) {
    steps.at(axis) = first;
    first *= tiling.extent_of(axis);
  }
}

CopyTiling plan_copy(const CopyProblem& problem, const Platform& platform) {
  CopyTiling tiling;
  if (problem.shape.product() == 0) {
    tiling.shape = problem.shape;
    tiling.strategy = CopyStrategy::kSmall;
    tiling.reason = "there is nothing to do";
    return tiling;
  }
  const bool on_cpu = platform.kind == Device::Kind::kCpu;
  set_axes(problem, platform.techniques, tiling);
  widen_units(problem, !on_cpu, tiling);
  std::tie(tiling.strategy, tiling.reason) = choose_strategy(problem, platform, tiling);
  if (on_cpu) {
    fit_copy_to_cpu(platform, tiling);
  } else {
    fit_copy_to_gpu(problem, platform, tiling);
  }
  return tiling;
}

Plan describe(const CopyTiling& tiling, const Platform& platform) {
  const bool on_cpu = platform.kind == Device::Kind::kCpu;
  Plan plan;
  plan.target = platform.name;
  plan.strategy = kStrategyNames.at(static_cast<std::size_t>(tiling.strategy));
  plan.reason = tiling.reason;
  plan.shape = tiling.shape;
  plan.cores = tiling.cores;
  plan.schedule = in_sequence(tiling.tiles, plan.cores);
  plan.buffers = {{on_cpu ? "l2" : "shared", tiling.on_chip_bytes}};
  plan.tiling = {{"word_bytes", tiling.unit_bytes}, {"tiles", tiling.tiles}};
  const auto add = [&](const Plan::Fields& fields) {
    plan.tiling.insert(plan.tiling.end(), fields.begin(), fields.end());
  };
  const CopyBox& box = tiling.box;
  if (tiling.goes_by_units()) {
    add({{"words_per_tile", tiling.units_per_tile}});
  } else if (on_cpu) {
    add({{"read_run_bytes", tiling.count_of(box.in_row) * tiling.unit_bytes},
         {"read_runs", tiling.count_of(box.rows)},
         {"write_run_bytes", tiling.count_of(box.in_run) * tiling.unit_bytes},
         {"write_runs", tiling.count_of(box.runs)},
         {"pitch", tiling.cpu.row_pitch},
         {"rows_prefetched", tiling.cpu.rows_ahead},
         {"streams_results", tiling.cpu.streams ? 1 : 0}});
  } else if (tiling.goes_by_lines()) {
    add({{"read_run_bytes", tiling.lines.run_packets.value() * kPacketBytes},
         {"write_run_bytes", tiling.lines.chunk_packets.value() * kPacketBytes},
         {"packets_per_thread", tiling.lines.packets_per_thread}});
  } else {
    const GatherLayout& layout = tiling.gather;
    add({{"read_run_bytes", layout.row_bytes.most},
         {"read_runs", layout.rows.most},
         {"write_run_bytes", layout.run_bytes.step},
         {"write_runs", layout.runs.most},
         {"halo_bytes", layout.run_bytes.most - layout.run_bytes.step},
         {"pitch", layout.pitch},
         {"bank_conflicts", layout.bank_conflicts}});
  }
  return plan;
}

}  // namespace tilewright
