// Replays the elementwise functions.

#include <algorithm>
#include <utility>

#include "ascend/families.h"
#include "ascend/replay/machine.h"

namespace tilewright::ascend {
namespace {

using Compute = void (*)(const ElementwiseProblem&);

class ElementKernel {
 public:
  ElementKernel(Machine& /*machine*/, Core& core, const ElementwiseProblem& problem,
                const ElementTiles& tiles, Compute compute)
      : core_(core), problem_(problem), tiles_(tiles), compute_(compute), local_(problem) {
    if (tiles.table_bytes == 0) return;
    Buffer& table = core["table"];
    // NOLINTNEXTLINE(*-const-cast): it is only loaded.
    core.load(table, Transfer{.address = const_cast<std::byte*>(problem.table.data),
                              .bytes = tiles.table_bytes});
    local_.table.data = table.read_vector(0, tiles.table_bytes);
  }

  void step(std::int64_t tile) {
    const std::int64_t strip = tile / tiles_.line_tiles;
    const bool is_new_strip = std::exchange(strip_, strip) != strip;
    first_line_ = tile % tiles_.line_tiles * tiles_.tile.lines;
    first_ = strip % tiles_.segments * tiles_.tile.width;
    local_.shape = {std::min(tiles_.tile.lines, tiles_.sizes[1] - first_line_),
                    std::min(tiles_.tile.width, tiles_.sizes[0] - first_)};
    for (int index = 0; index <= problem_.inputs; ++index) {
      const ElementTiles::Operand& operand = tiles_.operands.at(index);
      ElementwiseProblem::Operand& local = local_.operands.at(index);
      local.strides = {operand.varies_along(1) ? tiles_.pitch(operand) : 0, operand.strides[0]};
      if (local.is_number || (index > 0 && !operand.varies_along(1) && !is_new_strip)) continue;
      Buffer& buffer = core_[ElementTiles::kNames.at(index)].next();
      const Lines lines = lines_of(index);
      if (index > 0)
        operand.varies_along(0) ? core_.load(buffer, lines) : core_.load_elements(buffer, lines);
      local.data = buffer.write_vector(0, (lines.count - 1) * lines.pitch + lines.bytes);
    }
    compute_(local_);
    core_.store(core_["y"], lines_of(0));
  }

 private:
  [[nodiscard]] Lines lines_of(int index) const {
    const ElementTiles::Operand& operand = tiles_.operands.at(index);
    std::byte* origin = problem_.operands.at(index).data + first_ * operand.strides[0] +
                        first_line_ * operand.strides[1];
    std::int64_t sheet = strip_ / tiles_.segments;
    for (int axis = 2; axis < tiles_.rank(); sheet /= tiles_.sizes.at(axis++))
      origin += sheet % tiles_.sizes.at(axis) * operand.strides.at(axis);
    return {.count = operand.varies_along(1) ? local_.shape[0] : 1,
            .bytes = (operand.varies_along(0) ? local_.shape[1] : 1) * operand.bytes,
            .pitch = tiles_.pitch(operand),
            .address = [origin, &operand](std::int64_t line) {
              return origin + line * operand.strides[1];
            }};
  }

  Core& core_;
  const ElementwiseProblem& problem_;
  const ElementTiles& tiles_;
  Compute compute_;
  // The tile, as a problem of its own.
  ElementwiseProblem local_;
  std::int64_t strip_ = -1;
  std::int64_t first_line_ = 0;
  std::int64_t first_ = 0;
};

}  // namespace

void run(const ElementwiseProblem& problem, const Plan& plan, Machine& machine, Compute compute) {
  const auto tiles = tiling_to_run<ElementTiles>(plan, machine.platform());
  machine.launch(plan, machine.platform().cores, 0);
  machine.run(tiles.split, Schedule::Dealing::kInRuns, &ElementKernel::step, problem, tiles,
              compute);
}

}  // namespace tilewright::ascend
