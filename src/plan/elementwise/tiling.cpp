#include "plan/elementwise/tiling.h"

#include <algorithm>
#include <span>
#include <tuple>
#include <utility>

#include "core/axes.h"
#include "numeric/cast.h"
#include "plan/schedule.h"

namespace tilewright {
namespace {

using Layout = ElementwiseTiling::Operand;

// A CPU strip's buffers then fit in L1, for the usual dtypes.
constexpr std::int64_t kStrip = 2048;
// Inputs of up to this many times the L2 caches arrive soon enough unasked.
constexpr int kPrefetchedCaches = 4;
// A function with a polynomial takes a CPU about this many times as long as memory does.
constexpr int kHeavyWork = 4;
// A GPU block copies the whole table, and on an H100 a larger one is quicker from the L1 cache.
constexpr std::int64_t kMaxSharedTableBytes = 2 << 10;

void set_operands(const ElementwiseProblem& problem, const Techniques& techniques,
                  ElementwiseTiling& tiling) {
  const std::size_t count = problem.inputs + 1;
  std::array<Dims, kMaxOperands> all;
  std::array<std::int64_t, kMaxOperands> origins{};
  const std::span strides = std::span(all).first(count);
  for (std::size_t i = 0; i < count; ++i) strides[i] = problem.operands.at(i).strides;
  tiling.shape = problem.shape;
  follow_first_operand(tiling.shape, strides, origins);
  if (techniques.merge_axes) merge_axes(tiling.shape, strides);

  for (std::size_t i = 0; i < count; ++i) {
    Layout& operand = tiling.operands.at(i);
    operand.origin = origins.at(i);
    operand.shape = tiling.shape;
    operand.strides = strides[i];
    if (techniques.merge_axes) merge_axes(operand.shape, {&operand.strides, 1});
    if (operand.shape.rank() == 0) {
      operand.shape = {1};
      operand.strides = {size_of(problem.operands.at(i).dtype)};
    }
    std::int64_t inside = 1;
    for (int axis = operand.shape.rank() - 1; axis >= 0; --axis) {
      operand.walk.append(operand.shape[axis], {operand.strides[axis]});
      inside *= operand.shape[axis];
      if (operand.strides[axis] != 0) operand.period = inside;
    }
  }
}

std::uintptr_t address_of(const ElementwiseProblem& problem, const ElementwiseTiling& tiling,
                          int index) {
  return reinterpret_cast<std::uintptr_t>(problem.operands.at(index).data) +
         tiling.operands.at(index).origin;
}

// The elements that the result is past a multiple of `group` of them, if it has no gaps.
std::int64_t lead_of(const ElementwiseProblem& problem, const ElementwiseTiling& tiling,
                     std::int64_t group) {
  const int bytes = size_of(problem.operands[0].dtype);
  const Layout& result = tiling.operands[0];
  if (result.shape.rank() > 1 || result.stride() != bytes) return 0;
  return static_cast<std::int64_t>(address_of(problem, tiling, 0) / bytes % group);
}

// The reach of an operand whose groups of elements lie within its rows.
Reach reach_along_rows(const ElementwiseProblem& problem, const Techniques& techniques,
                       const ElementwiseTiling& tiling, int index) {
  const std::int64_t stride = tiling.operands.at(index).stride();
  if (stride == size_of(problem.operands.at(index).dtype)) return Reach::kPacked;
  return stride == 0 && techniques.hoist ? Reach::kRepeated : Reach::kScattered;
}

void fit_cpu(const ElementwiseProblem& problem, const Platform& platform,
             ElementwiseTiling& tiling) {
  const Techniques& techniques = platform.techniques;
  const int result_bytes = size_of(problem.operands[0].dtype);
  const auto is_periodic = [&](const Layout& operand) {
    return techniques.hoist && operand.period < tiling.count && operand.period <= 2 * kStrip;
  };
  // Rows that aren't whole steps waste a part of one each, so they are followed only if need be.
  const auto needs_rows = [&](const Layout& operand) {
    return operand.shape.rank() > 1 && !is_periodic(operand);
  };
  tiling.follows_rows =
      tiling.shape.rank() > 1 && tiling.shape.back() >= kCpuStep &&
      (tiling.shape.back() % kCpuStep == 0 || std::ranges::any_of(tiling.operands, needs_rows));
  std::int64_t read_bytes = 0;
  bool in_place = false;
  for (int index = 0; index <= problem.inputs; ++index) {
    const ElementwiseProblem::Operand& given = problem.operands.at(index);
    Layout& operand = tiling.operands.at(index);
    if (given.is_number) {
      operand.reach = Reach::kNumber;
    } else if (operand.shape.rank() == 1 || tiling.follows_rows) {
      operand.reach = reach_along_rows(problem, techniques, tiling, index);
    }
    if (operand.reach == Reach::kScattered && is_periodic(operand))
      operand.reach = Reach::kPeriodic;
    if (operand.reach > Reach::kPacked) tiling.on_chip_bytes += kStrip * size_of(given.dtype);
    const DType in_loop = cpu_loop_dtype(problem, index);
    if (in_loop != given.dtype) tiling.on_chip_bytes += kStrip * size_of(in_loop);
    if (index > 0 && !given.is_number) read_bytes += size_of(given.dtype);
    in_place |= index > 0 && given.data != nullptr && given.data == problem.operands[0].data;
  }
  const std::int64_t element_bytes = std::max<std::int64_t>(read_bytes, result_bytes);
  const bool has_buffers = tiling.on_chip_bytes > 0;
  const Layout& result = tiling.operands[0];
  tiling.loads_first =
      techniques.loads_first &&
      tiling.count > platform.cores * platform.on_chip_bytes * kPrefetchedCaches / element_bytes;
  // A line that is partly streamed and partly stored is slow, so rows must be whole steps. Narrow
  // results cost more to stream, and only gain once they overflow L3.
  const std::int64_t written = tiling.count * result_bytes;
  tiling.streams = techniques.stream_results && !in_place && result.reach == Reach::kPacked &&
                   result.shape.rank() == 1 && address_of(problem, tiling, 0) % kPacketBytes == 0 &&
                   (!tiling.follows_rows || tiling.shape.back() % kCpuStep == 0) &&
                   outgrows_caches(written, platform) &&
                   (result_bytes >= 4 || written > platform.shared_cache_bytes);

  const std::int64_t table_bytes = (problem.table.size + 1) * result_bytes;
  tiling.stages_table = problem.lanes == Lanes::kLookup && techniques.on_chip_tables &&
                        table_bytes <= platform.near_bytes && problem.table.size <= tiling.count;
  if (tiling.stages_table) tiling.on_chip_bytes += table_bytes;

  const bool heavy = problem.lanes <= Lanes::kLibrary && info_of(problem.function).approximates;
  const std::int64_t work = element_bytes * (heavy ? kHeavyWork : 1);
  tiling.tile = round_up(kTileBytes / work, kStrip);
  tiling.strip = has_buffers ? kStrip : tiling.tile;
  tiling.tiles = ceil_div(tiling.count, tiling.tile);
  tiling.cores = static_cast<int>(std::min<std::int64_t>(
      {platform.cores, tiling.tiles, ceil_div(tiling.count, kBytesPerThread / work)}));
}

void fit_gpu(const ElementwiseProblem& problem, const Platform& platform,
             ElementwiseTiling& tiling) {
  const Techniques& techniques = platform.techniques;
  tiling.widest_bytes = 1;
  for (const auto& given : std::span(problem.operands).first(problem.inputs + 1)) {
    if (!given.is_number) tiling.widest_bytes = std::max(tiling.widest_bytes, size_of(given.dtype));
  }
  const int packet = kPacketBytes / tiling.widest_bytes;
  // Warps then store whole sectors.
  tiling.lead =
      lead_of(problem, tiling, std::max(kSectorBytes / size_of(problem.operands[0].dtype), packet));
  for (int index = 0; index <= problem.inputs; ++index) {
    Layout& operand = tiling.operands.at(index);
    const int bytes = size_of(problem.operands.at(index).dtype);
    const int rank = operand.shape.rank();
    std::uint64_t starts = address_of(problem, tiling, index) - tiling.lead * bytes;
    for (const std::int64_t stride : operand.strides.slice(0, rank - 1)) starts |= stride;
    if (problem.operands.at(index).is_number) {
      operand.reach = Reach::kNumber;
    } else if (rank == 1 || (operand.run() % packet == 0 && tiling.lead % packet == 0)) {
      operand.reach = reach_along_rows(problem, techniques, tiling, index);
    }
    if (operand.reach == Reach::kPacked && starts % (packet * bytes) != 0)
      operand.reach = Reach::kScattered;
    if (index == 0) tiling.interleaves = operand.reach != Reach::kPacked;
    if (tiling.interleaves && operand.reach != Reach::kNumber && operand.period > 1)
      operand.reach = Reach::kScattered;
    tiling.scatters |= operand.reach == Reach::kScattered || tiling.lead % packet != 0 ||
                       tiling.count % packet != 0;
  }

  tiling.loads_first = techniques.loads_first;
  tiling.tile = std::int64_t{kElementwiseThreads} * kThreadPackets * packet;
  tiling.tiles = ceil_div(tiling.count + tiling.lead, tiling.tile);

  const std::int64_t table_bytes = (problem.table.size + 1) * size_of(problem.operands[0].dtype);
  tiling.stages_table = problem.lanes == Lanes::kLookup && techniques.on_chip_tables &&
                        table_bytes <= kMaxSharedTableBytes;
  if (tiling.stages_table) tiling.on_chip_bytes = table_bytes;
  tiling.cores = static_cast<int>(std::min<std::int64_t>(tiling.tiles, platform.cores));
}

std::pair<std::string_view, std::string_view> name_strategy(std::span<const Layout> operands,
                                                            const ElementwiseTiling& tiling) {
  const auto any = [&](Reach reach) {
    return std::ranges::find(operands, reach, &Layout::reach) != operands.end();
  };
  if (tiling.count == 0) return {"contiguous", "there is nothing to do"};
  if (any(Reach::kScattered)) {
    return {"strided",
            "an operand's strides or alignment don't suit vectors, so it goes element by element"};
  }
  if (any(Reach::kRepeated) || any(Reach::kPeriodic) || tiling.shape.rank() > 1) {
    return {"broadcast", "each operand is contiguous or constant for long enough to fill vectors"};
  }
  return {"contiguous", "one axis is left after merging"};
}

}  // namespace

DType cpu_loop_dtype(const ElementwiseProblem& problem, int index) {
  const DType dtype = problem.operands.at(index).dtype;
  if (problem.lanes == Lanes::kFloats) return is_float(dtype) ? dtype : DType::kFloat32;
  if (problem.lanes == Lanes::kLookup) {
    return index == 0 || dtype == DType::kInt32 || dtype == DType::kUInt64 ? dtype : DType::kInt64;
  }
  const bool widens = problem.lanes == Lanes::kLibrary ||
                      (problem.lanes == Lanes::kCast &&
                       !is_float_cast(problem.operands[1].dtype, problem.operands[0].dtype));
  return widens && scalar::is_narrow_float(dtype) ? DType::kFloat32 : dtype;
}

ElementwiseTiling plan_elementwise(const ElementwiseProblem& problem, const Platform& platform) {
  ElementwiseTiling tiling;
  tiling.shape = problem.shape;
  tiling.count = problem.shape.product();
  if (tiling.count == 0) return tiling;
  set_operands(problem, platform.techniques, tiling);
  (platform.kind == Device::Kind::kCpu ? fit_cpu : fit_gpu)(problem, platform, tiling);
  return tiling;
}

Plan describe(const ElementwiseProblem& problem, const ElementwiseTiling& tiling,
              const Platform& platform) {
  const bool on_cpu = platform.kind == Device::Kind::kCpu;
  const std::span operands = std::span(tiling.operands).first(problem.inputs + 1);
  const auto count = [&](Reach reach) {
    return std::ranges::count(operands, reach, &Layout::reach);
  };
  Plan plan;
  plan.target = platform.name;
  std::tie(plan.strategy, plan.reason) = name_strategy(operands, tiling);
  plan.tier = problem.lanes == Lanes::kLibrary || (problem.fast && !on_cpu) ? 2 : 1;
  plan.shape = tiling.shape;
  plan.cores = tiling.cores;
  plan.schedule = in_sequence(tiling.tiles, plan.cores);
  plan.buffers = {{on_cpu ? "l1" : "shared", tiling.on_chip_bytes}};
  plan.tiling = {{"elements_per_tile", tiling.tile},
                 {"tiles", tiling.tiles},
                 {"vector_operands", count(Reach::kPacked)},
                 {"hoisted_operands", count(Reach::kRepeated) + count(Reach::kPeriodic)},
                 {"strided_operands", count(Reach::kScattered)}};
  plan.tiling.emplace_back("loads_first", tiling.loads_first ? 1 : 0);
  if (on_cpu) {
    plan.tiling.insert(plan.tiling.end(),
                       {{"strip", tiling.strip}, {"streams_results", tiling.streams ? 1 : 0}});
  }
  if (problem.lanes == Lanes::kLookup)
    plan.tiling.emplace_back("table_on_chip", tiling.stages_table ? 1 : 0);
  return plan;
}

}  // namespace tilewright
