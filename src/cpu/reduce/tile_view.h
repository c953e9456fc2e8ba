// Shows the vector loops a part of a tile as lines of contiguous elements, whatever its strides.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cpu/runtime/staging.h"
#include "plan/reduce/tiling.h"

namespace tilewright::cpu {

/// Some positions of some neighbouring fibers.
struct Window {
  std::int64_t first_fiber;
  std::int64_t fibers;
  std::int64_t first;
  std::int64_t length;
};

/// A window in memory. For rows a line is a fiber, and for columns a position.
struct TileView {
  std::byte* first;
  std::int64_t pitch;  // In bytes.
  std::int64_t lines;
  std::int64_t width;

  [[nodiscard]] std::byte* line(std::int64_t index) const { return first + index * pitch; }
  [[nodiscard]] TileView slice(std::int64_t from, std::int64_t most) const {
    return {
        .first = line(from), .pitch = pitch, .lines = std::min(lines - from, most), .width = width};
  }
};

Window tile_window(const ReduceProblem& problem, const ReduceTiling& tiling, std::int64_t tile);

/// Cuts a window into pieces that start on chunks, so that most lie within one run of the reduced
/// axes and need no copy. A window of no positions is one piece.
template <class Visit>
void for_each_piece(const AxisGroup& reduced, const Window& window, const Visit& visit) {
  Window piece = window;
  const std::int64_t end = window.first + window.length;
  do {
    piece.length = end - piece.first;
    const std::int64_t straight = reduced.straight_from(piece.first);
    if (straight < piece.length && reduced.run() >= kChunkLength) {
      const std::int64_t chunks = std::max<std::int64_t>(straight / kChunkLength, 1);
      piece.length = std::min(chunks * kChunkLength, piece.length);
    }
    visit(piece);
    piece.first += piece.length;
  } while (piece.first < end);
}

/// One thread's access to one operand.
class TileAccess {
 public:
  TileAccess(const ReduceProblem& problem, FiberLayout layout, Role role)
      : problem_(problem), role_(role), rows_(layout == FiberLayout::kRows) {}

  /// The window itself, or a copy that lasts until the next call.
  TileView read(const Window& window) {
    const TileView view = locate(window);
    if (view.first == copy_.bytes()) copy(window, view, /*inward=*/true);
    return view;
  }

  /// Calls `fill` with the window itself, or with a view that is then copied there.
  template <class Fill>
  void write(const Window& window, const Fill& fill) {
    const TileView view = locate(window);
    fill(view);
    if (view.first == copy_.bytes()) copy(window, view, /*inward=*/false);
  }

 private:
  TileView locate(const Window& window);
  void copy(const Window& window, const TileView& view, bool inward) const;

  const ReduceProblem& problem_;
  Role role_;
  bool rows_;
  Buffer copy_;
};

}  // namespace tilewright::cpu
