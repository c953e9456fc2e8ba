// The steps along K of the Triton kernels for products, and where their operands lie.

#include <fmt/format.h>

#include "plan/ascend/triton/planner.h"

namespace tilewright::ascend::triton {
namespace {

// Longer steps only delay a tile's first Mmad.
constexpr std::int64_t kMaxStepBytes = 1024;

void add_operands(const MatmulProblem& problem, Plan::Fields& fields) {
  using enum GemmOperand;
  const int rank = problem.batch_rank;
  for (int axis = 0; axis < rank; ++axis)
    fields.emplace_back(fmt::format("size_{}", axis), problem.batch_sizes.at(rank - 1 - axis));
  for (const auto& [name, operand] :
       {std::pair("a", kA), std::pair("b", kB), std::pair("y", kC), std::pair("bias", kBias),
        std::pair("add", kAdd), std::pair("a_scale", kRowScale), std::pair("b_scale", kColumnScale),
        std::pair("out_scale", kOutScale), std::pair("out_offset", kOutOffset)}) {
    const Matrix& matrix = problem[operand];
    if (!matrix.present) continue;
    const auto add = [&, stem = name](std::string_view part, std::int64_t stride) {
      fields.emplace_back(fmt::format("{}_{}", stem, part), stride / size_of(matrix.dtype));
    };
    if (operand != kA && operand != kB) {
      add("pitch", matrix.row_stride);
      add("step", matrix.column_stride);
    }
    for (int axis = 0; axis < rank; ++axis)
      add(fmt::format("stride_{}", axis), matrix.batch_strides.at(rank - 1 - axis));
  }
}

}  // namespace

Plan plan_for(std::string_view op, const MatmulProblem& problem, const CubeTiles& tiles,
              std::optional<std::int64_t> pinned_depth, const Platform& platform) {
  if (problem.k == 0) refuse(op, platform, "its Triton kernel needs a K of at least 1");
  const TileSize base{.lines = tiles.a.base, .width = tiles.b.base};
  if (base.lines % kFractalRows + base.width % kFractalRows +
          pinned_depth.value_or(0) % kFractalRows !=
      0)
    refuse(op, platform, "baseM, baseN and baseK must be multiples of 16");
  const std::int64_t slice = tiles.shares_slices() ? tiles.slice_length : problem.k;
  const std::int64_t longest =
      largest_fitting(kMaxStepBytes / tiles.element_bytes, kBlockBytes, [&](std::int64_t depth) {
        return product_needs(problem, base, depth, platform).fit(platform);
      });
  const std::int64_t depth =
      pinned_depth.value_or(round_up(ceil_div(slice, ceil_div(slice, longest)), kBlockBytes));
  const TileOrder order = tiles.as_shared().order;
  Plan::Fields fields = {{"M", problem.m},
                         {"N", problem.n},
                         {"K", problem.k},
                         {"transA", tiles.a.transposed},
                         {"transB", tiles.b.transposed},
                         {"lda", tiles.a.leading},
                         {"ldb", tiles.b.leading},
                         {"baseM", base.lines},
                         {"baseN", base.width},
                         {"baseK", depth},
                         {"slice_length", slice},
                         {"slices", ceil_div(problem.k, slice)},
                         {"l2_across", order.across},
                         {"l2_along", order.along},
                         {"columns_first", order.columns_first ? 1 : 0},
                         {"serpentine", tiles.serpentine},
                         {"stagger", tiles.stagger},
                         {"join_rows", kJoinRows},
                         {"vector_cores", platform.cores}};
  add_operands(problem, fields);
  Plan plan =
      finish(op, fields, tiles.split, product_needs(problem, base, depth, platform), platform);
  plan.workspace = tiles.shares_slices() ? tiles.workspace() : 0;
  return plan;
}

}  // namespace tilewright::ascend::triton
