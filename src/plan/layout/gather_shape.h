// Chooses the tile of a GPU's transpose through shared memory.
#pragma once

#include <cstdint>
#include <optional>

#include "plan/layout/tiling.h"

namespace tilewright {

/// Rows run through the source's innermost axes, and runs through the target's. The axes that both
/// have, and those inside them, are in a tile *whole*. What is left of each side is taken as one
/// flat index, of which a tile has a *range*; so short and odd axes leave no tile part empty.
struct GatherShape {
  struct Side {
    Dims whole;
    Dims flat;
    /// The units in `whole` and in `flat`, and a tile's range of the latter.
    std::int64_t inside = 1;
    std::int64_t total = 1;
    std::int64_t range = 1;
    /// The largest power of two, up to a sector, at a multiple of which all its pieces start.
    int alignment = 1;

    [[nodiscard]] std::int64_t units() const { return inside * range; }
  };

  Side row;
  Side run;
  /// Both sides end in the same axis, which is their one flat axis.
  bool shares_cut = false;
  /// The rows for each step along the run's range, and the runs for each along the row's.
  std::int64_t rows_per_step = 1;
  std::int64_t runs_per_step = 1;

  /// What the halo adds to a run, to the rows, and to each row.
  std::int64_t halo_units = 0;
  std::int64_t halo_rows = 0;
  std::int64_t halo_row_units = 0;
  std::int64_t period = 1;
  std::int64_t table_units = 0;
  /// The estimated time beyond a plain copy's, as a fraction of that.
  double cost = 0;

  [[nodiscard]] std::int64_t rows() const { return rows_per_step * (shares_cut ? 1 : run.range); }
  [[nodiscard]] std::int64_t runs() const { return runs_per_step * (shares_cut ? 1 : row.range); }
};

/// The cheapest shape with about `tile_bytes`, if any is worth having.
std::optional<GatherShape> shape_gather(const CopyProblem& problem, const CopyTiling& tiling,
                                        std::int64_t tile_bytes);

/// Fills in `tiling.gather`, the tiles and their shared memory.
void lay_out_gather(const GatherShape& shape, bool avoids_conflicts, CopyTiling& tiling);

}  // namespace tilewright
