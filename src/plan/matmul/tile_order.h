// The order in which a product's tiles are taken, on every back end.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/integer.h"

namespace tilewright {

/// The grid of tiles is cut into L2 tiles, which are walked a band at a time.
struct TileOrder {
  /// An L2 tile's size in tiles: across a band, and along it.
  std::int64_t across = 1;
  std::int64_t along = 1;
  /// A band is a few columns of tiles and runs down the rows. Otherwise it is a few rows.
  bool columns_first = false;
  /// Every other band runs backwards, and so starts on what the last one left in the cache.
  bool serpentine = false;
  /// Neighbours in an L2 tile differ in both row and column.
  bool stagger = false;
};

struct TileIndex {
  std::int64_t row;
  std::int64_t column;
};

constexpr std::int64_t least_common_multiple(std::int64_t a, std::int64_t b) {
  std::int64_t divisor = a;
  for (std::int64_t rest = b; rest != 0;) {
    const std::int64_t next = divisor % rest;
    divisor = rest;
    rest = next;
  }
  return a / divisor * b;
}

/// The tile that comes `index`th in a grid of `rows` by `columns`. Each comes exactly once.
constexpr TileIndex tile_at(const TileOrder& order, std::int64_t rows, std::int64_t columns,
                            std::int64_t index) {
  const std::int64_t breadth = order.columns_first ? columns : rows;
  const std::int64_t length = order.columns_first ? rows : columns;

  const std::int64_t band = quick_quotient(index, order.across * length);
  const std::int64_t across = std::min(order.across, breadth - band * order.across);
  index -= band * order.across * length;

  std::int64_t position = quick_quotient(index, across);
  const std::int64_t side = band * order.across + index - position * across;
  if (order.stagger) {
    // Diagonals close after the least common multiple of the sides, so each then moves on by one.
    const std::int64_t first = position / order.along * order.along;
    const std::int64_t along = std::min(order.along, length - first);
    const std::int64_t inside = index - first * across;
    position = first + (inside + inside / least_common_multiple(across, along)) % along;
  }
  if (order.serpentine && band % 2 == 1) position = length - 1 - position;

  return order.columns_first ? TileIndex{.row = position, .column = side}
                             : TileIndex{.row = side, .column = position};
}

}  // namespace tilewright
