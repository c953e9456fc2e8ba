// A segment of some fibers, and its elements' way between global memory and UB.
#pragma once

#include <algorithm>
#include <string_view>

#include "ascend/replay/core.h"
#include "plan/ascend/fibers.h"

namespace tilewright::ascend {

/// Fibers and positions count from the window's first.
class FiberWindow {
 public:
  FiberWindow(const ReduceProblem& problem, const FiberTiles& tiles, std::int64_t fiber_tile,
              std::int64_t segment)
      : problem_(problem),
        tiles_(tiles),
        first_(segment * tiles.segment),
        length_(std::min(tiles.segment, tiles.length - first_)),
        first_run_(std::min(length_, tiles.run - first_ % tiles.run)) {
    const std::int64_t band_tiles = ceil_div(tiles.band, tiles.fibers_per_tile);
    const std::int64_t in_band = fiber_tile % band_tiles * tiles.fibers_per_tile;
    first_fiber_ = fiber_tile / band_tiles * tiles.band + in_band;
    fibers_ = std::min(tiles.fibers_per_tile, tiles.band - in_band);
  }

  [[nodiscard]] std::int64_t fibers() const { return fibers_; }
  [[nodiscard]] std::int64_t first() const { return first_; }
  [[nodiscard]] std::int64_t length() const { return length_; }

  [[nodiscard]] std::byte* address(Role role, std::int64_t fiber) const {
    return problem_.address(role, first_fiber_ + fiber);
  }

  /// In a buffer of a tensor's elements. A parameter has only fiber 0.
  [[nodiscard]] std::int64_t offset(int bytes, std::int64_t fiber, std::int64_t position) const {
    if (tiles_.columns != 0) return position * tiles_.pitch(bytes) + fiber * bytes;
    const std::int64_t line = fiber * tiles_.pitch(bytes);
    if (position < first_run_) return line + position * bytes;
    const std::int64_t later = position - first_run_;
    return line + in_blocks(first_run_ * bytes) +
           later / tiles_.run * in_blocks(tiles_.run * bytes) + later % tiles_.run * bytes;
  }

  /// In the buffer of float32 values.
  [[nodiscard]] std::int64_t value_offset(std::int64_t fiber, std::int64_t position) const {
    return tiles_.columns != 0 ? position * tiles_.values_pitch() + 4 * fiber
                               : fiber * tiles_.values_pitch() + 4 * position;
  }

  /// Fills the next copy of a buffer with a tensor's part or, with `fibers` = 1, a parameter's.
  Buffer& load(Core& core, Role role, std::string_view name, std::int64_t fibers) const {
    Buffer& buffer = core[name].next();
    for_each_copy(role, fibers, [&](const Lines& lines) { core.load(buffer, lines); });
    return buffer;
  }

  void store(Core& core, Role role, const Buffer& buffer) const {
    for_each_copy(role, fibers_, [&](const Lines& lines) { core.store(buffer, lines); });
  }

  [[nodiscard]] const std::byte* element(const Buffer& buffer, Role role, std::int64_t fiber,
                                         std::int64_t position) const {
    const int bytes = problem_.bytes(role);
    return buffer.read(offset(bytes, fiber, position), bytes);
  }

  /// Room for a value that the whole fiber has, until `store_results`.
  std::byte* result(Core& core, Role role, std::int64_t fiber) const {
    const int bytes = problem_.bytes(role);
    return core["results"].write(result_list(role) + fiber * bytes, bytes);
  }

  void store_results(Core& core, Role role) const {
    if (!problem_.has(role)) return;
    const auto place = [&](std::int64_t fiber) { return address(role, fiber); };
    core.store_elements(core["results"], {.count = fibers_,
                                          .bytes = problem_.bytes(role),
                                          .offset = result_list(role),
                                          .address = place});
  }

  template <class Visit>
  void for_each_element(const Visit& visit) const {
    for (std::int64_t fiber = 0; fiber < fibers_; ++fiber) {
      for (std::int64_t position = 0; position < length_; ++position) visit(fiber, position);
    }
  }

 private:
  // `results` has two lists: y or the scale, and whatever else there is for each fiber.
  [[nodiscard]] std::int64_t result_list(Role role) const {
    return role == Role::kY || role == Role::kScale ? 0 : in_blocks(8 * tiles_.fibers_per_tile);
  }

  template <class Move>
  void for_each_copy(Role role, std::int64_t fibers, const Move& move) const {
    const int bytes = problem_.bytes(role);
    const auto at = [&](std::int64_t fiber, std::int64_t position) {
      return address(role, fiber) + problem_.reduced.offset(role, first_ + position);
    };
    if (tiles_.columns != 0) {
      move(Lines{.count = length_,
                 .bytes = fibers * bytes,
                 .pitch = tiles_.pitch(bytes),
                 .address = [&](std::int64_t position) { return at(0, position); }});
      return;
    }
    // One run of all fibers at a time, or else all whole runs of one.
    for (std::int64_t position = 0; position < length_;) {
      const std::int64_t run =
          position == 0 ? first_run_ : std::min(tiles_.run, length_ - position);
      const std::int64_t runs = fibers == 1 && run == tiles_.run ? (length_ - position) / run : 1;
      move(Lines{.count = fibers * runs,
                 .bytes = run * bytes,
                 .pitch = fibers == 1 ? in_blocks(run * bytes) : tiles_.pitch(bytes),
                 .offset = offset(bytes, 0, position),
                 .address = [&](std::int64_t line) {
                   return fibers == 1 ? at(0, position + line * run) : at(line, position);
                 }});
      position += runs * run;
    }
  }

  const ReduceProblem& problem_;
  const FiberTiles& tiles_;
  std::int64_t first_;
  std::int64_t length_;
  /// The positions before the first gap.
  std::int64_t first_run_;
  std::int64_t first_fiber_;
  std::int64_t fibers_;
};

}  // namespace tilewright::ascend
