// The strategies of `max` and `min`. They keep no index, and read in the order of memory.

#include <algorithm>

#include "core/axes.h"
#include "cpu/reduce/summarizer.h"
#include "numeric/integers.h"

namespace tilewright::cpu {
namespace {

ReduceProblem in_memory_order(ReduceProblem problem) {
  AxisGroup& group = problem.reduced;
  Dims sizes;
  Dims strides;
  for (int axis = group.rank - 1; axis >= 0; --axis) {
    sizes = sizes.append(group.axes.at(axis).size.value());
    strides = strides.append(group.axes.at(axis).strides[Role::kX]);
  }
  std::int64_t origin = 0;
  follow_first_operand(sizes, {&strides, 1}, {&origin, 1});
  merge_axes(sizes, {&strides, 1});
  problem.operands[Role::kX].data += origin;
  group.rank = std::max(sizes.rank(), 1);
  for (int from = 0; from < sizes.rank(); ++from) {
    AxisGroup::Axis& axis = group.axes.at(sizes.rank() - 1 - from);
    axis.size = Divisor(sizes[from]);
    axis.strides[Role::kX] = strides[from];
  }
  return problem;
}

// Zeros of both signs are equal, and so are all NaNs. Of those, the result is the fiber's first.
template <class Bits>
void take_first_equals(const ReduceProblem& problem, std::int64_t first, std::int64_t count,
                       std::byte* results) {
  constexpr Bits kMagnitude = static_cast<Bits>(~Bits{0}) >> 1;
  const Bits infinity = scalar::infinity_of(problem.dtype(Role::kX));
  const AxisGroup& reduced = problem.reduced;
  const auto first_where = [&](const std::byte* fiber, const auto& is_equal) {
    for (std::int64_t position = 0; position < reduced.size; position += reduced.run()) {
      const std::byte* run = fiber + reduced.offset(Role::kX, position);
      for (std::int64_t i = 0; i < reduced.run(); ++i) {
        const auto bits = read_element<Bits>(run + i * reduced.stride(Role::kX));
        if (is_equal(bits & kMagnitude)) return bits;
      }
    }
    return Bits{0};  // Another thread has written to x.
  };
  for (std::int64_t i = 0; i < count; ++i, results += sizeof(Bits)) {
    const Bits found = read_element<Bits>(results) & kMagnitude;
    if (found != 0 && found <= infinity) continue;
    write_element(results, first_where(problem.address(Role::kX, first + i), [&](Bits magnitude) {
                    return found == 0 ? magnitude == 0 : magnitude > infinity;
                  }));
  }
}

class Finder {
 public:
  Finder(const ReduceProblem& problem, const ReduceTiling& tiling)
      : problem_(problem),
        ordered_(in_memory_order(problem)),
        kernels_(extreme_kernels(problem.dtype(Role::kX), tiling.layout)),
        x_(ordered_, tiling.layout, Role::kX),
        y_(problem, FiberLayout::kColumns, Role::kY) {}

  void rank(const Window& tile, std::byte* ranks) {
    kernels_.clear(tile.fibers, ranks);
    for_each_piece(ordered_.reduced, tile,
                   [&](const Window& piece) { kernels_.raise(problem_, x_.read(piece), ranks); });
  }

  /// `fill(ranks)` gives those of the tile's whole fibers.
  template <class Fill>
  void write(Window tile, const Fill& fill) {
    tile.first = 0;
    tile.length = 1;
    y_.write(tile, [&](const TileView& y) {
      fill(y.first);
      if (!kernels_.to_elements(problem_, tile.fibers, y.first)) return;
      (problem_.bytes(Role::kX) == 2
           ? take_first_equals<std::uint16_t>
           : take_first_equals<std::uint32_t>)(problem_, tile.first_fiber, tile.fibers, y.first);
    });
  }

  [[nodiscard]] const ExtremeKernels& kernels() const { return kernels_; }

 private:
  const ReduceProblem& problem_;
  ReduceProblem ordered_;
  ExtremeKernels kernels_;
  TileAccess x_;
  TileAccess y_;
};

}  // namespace

void find_extremes(const ReduceProblem& problem, const ReduceTiling& tiling, std::byte* workspace) {
  if (tiling.segments == 1) {
    for_each_tile<Finder>(problem, tiling, [](Finder& finder, const Window& tile) {
      finder.write(tile, [&](std::byte* ranks) { finder.rank(tile, ranks); });
    });
    return;
  }
  const auto shared = [&](std::int64_t segment, const Window& tile) {
    return workspace + (segment * problem.kept.size + tile.first_fiber) * problem.bytes(Role::kX);
  };
  for_each_tile<Finder>(problem, tiling, [&](Finder& finder, const Window& tile) {
    finder.rank(tile, shared(tile.first / tiling.segment, tile));
  });
  ReduceTiling whole = tiling;
  whole.segments = 1;
  whole.cores = static_cast<int>(std::min<std::int64_t>(tiling.cores, whole.tiles()));
  for_each_tile<Finder>(problem, whole, [&](Finder& finder, const Window& tile) {
    finder.write(tile, [&](std::byte* ranks) {
      finder.kernels().clear(tile.fibers, ranks);
      for (std::int64_t segment = 0; segment < tiling.segments; ++segment)
        finder.kernels().merge(shared(segment, tile), tile.fibers, ranks);
    });
  });
}

}  // namespace tilewright::cpu
