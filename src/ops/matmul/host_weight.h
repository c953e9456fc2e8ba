// A weight on the host, on its way between the user's tensors and a device's layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cpu/runtime/thread_pool.h"
#include "ops/arguments.h"
#include "plan/matmul/weight_layout.h"
#include "tilewright/threads.h"

namespace tilewright {

/// Checks the shape and the block, under the names of the arguments that gave them.
void check_spec(const Arguments& arguments, std::string_view name, const WeightSpec& spec);

/// A tensor where the host can read it. One on a GPU is copied.
class HostTensor {
 public:
  HostTensor(const Tensor& tensor, void* stream);
  HostTensor(const HostTensor&) = delete;
  HostTensor& operator=(const HostTensor&) = delete;
  ~HostTensor() = default;

  [[nodiscard]] const Tensor& view() const { return view_; }
  /// Copies one row of the last two or three axes, whose rows are counted through.
  void read_row(std::int64_t row, std::byte* target) const;

 private:
  std::vector<std::byte> copy_;
  Tensor view_;
};

/// Rows are counted through the groups.
struct HostWeight {
  /// Has room for all the parts.
  explicit HostWeight(const WeightSpec& weight_spec);
  HostWeight(const Weight& packed, void* stream);

  /// Chooses the scales' dtype.
  [[nodiscard]] Weight pack(Device device, const WeightMemory& memory) const;

  [[nodiscard]] std::int64_t rows() const { return layout.groups * layout.n; }
  [[nodiscard]] std::int64_t row_bytes() const { return layout.k * size_of(layout.dtype); }
  /// The rows that share scales.
  [[nodiscard]] std::int64_t band() const { return spec.block ? spec.block->rows : 1; }

  /// Calls `work(row, scratch)` for every row, on many threads. A panel's rows go to one of them.
  template <class Scratch, class Work>
  void for_each_row(const Work& work) const {
    constexpr std::int64_t kCodesPerThread = 1 << 16;
    const std::int64_t panels = ceil_div(layout.n, kWeightPanel);
    const std::int64_t threads =
        std::clamp<std::int64_t>(rows() * layout.k / kCodesPerThread, 1, get_num_threads());
    cpu::run_tiles(layout.groups * panels, static_cast<int>(threads), [&](cpu::TileQueue& queue) {
      Scratch scratch{};
      queue.drain([&](std::int64_t panel) {
        const std::int64_t first = panel % panels * kWeightPanel;
        for (std::int64_t row = first; row < std::min(first + kWeightPanel, layout.n); ++row)
          work(panel / panels * layout.n + row, scratch);
      });
    });
  }

  WeightSpec spec;
  WeightLayout layout;
  /// [rows, K]. A 4-bit code has a byte: int4's as an int8, and MXFP4's as its bits.
  std::vector<std::byte> codes;
  /// [rows, blocks], or empty.
  std::vector<float> scales;
  std::vector<std::int8_t> zeros;
};

}  // namespace tilewright
