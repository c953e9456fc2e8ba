// Replays the quantization family.

#include <algorithm>
#include <array>

#include "ascend/families.h"
#include "ascend/replay/machine.h"
#include "ascend/replay/values.h"
#include "core/groups.h"

namespace tilewright::ascend {
namespace {

float activate(const GateFormula& formula, float gate) {
  using enum Activation;
  if (formula.activation == kSilu) return scalar::activate<kSilu>(gate, formula.alpha);
  return formula.activation == kGelu ? scalar::activate<kGelu>(gate, formula.alpha)
                                     : scalar::activate<kGeluTanh>(gate, formula.alpha);
}

class RowKernel {
 public:
  RowKernel(Machine& machine, Core& core, const QuantProblem& problem, const RowTiles& tiles)
      : machine_(machine),
        core_(core),
        problem_(problem),
        tiles_(tiles),
        groups_(problem.groups),
        weight_scales_(for_both_sides("weight_scale", kWeightScale, 1)),
        biases_(for_both_sides("bias", kBias, -0.0F)),
        activation_scale_(core, "", dtype(kActivationScale), 1),
        smooth_scale_(core, "smooth_scale", dtype(kSmoothScale), 1),
        scale_(core, "static_scale", dtype(kStaticScale), problem.operands[kStaticScale].fill),
        offset_(core, "static_offset", dtype(kStaticOffset), problem.operands[kStaticOffset].fill) {
  }

  void clear_amaxes(std::int64_t tile) {
    go_to(tile);
    if (first_ != 0) return;
    core_["peaks"].next_zeroed(4 * rows_);
    core_.store(core_["peaks"], slot());
  }

  void raise_amaxes(std::int64_t tile) {
    go_to(tile);
    compute();
    find_amaxes();
    core_.store(core_["peaks"], slot(), Store::kMaxWords);
  }

  void write_results(std::int64_t tile) {
    go_to(tile);
    compute();
    if (tiles_.has_two_passes()) {
      core_.load(core_["peaks"].next(), slot());
    } else if (problem_.sink == Sink::kDynamic) {
      find_amaxes();
    }
    Buffer& y = core_["y"].next();
    if (problem_.sink == Sink::kDynamic) core_["scales"].next();
    for (std::int64_t row = 0; row < rows_; ++row) sink(row, y);
    core_.store(y, lines(kY, 0, 1, 0, 1));
    if (problem_.sink == Sink::kDynamic && first_ == 0) {
      core_.store_elements(core_["scales"], {.count = rows_, .bytes = 4, .address = [&](auto row) {
                                               return address(kDynamicScale, row, 0);
                                             }});
    }
  }

 private:
  [[nodiscard]] DType dtype(QuantOperand index) const { return problem_.operands.at(index).dtype; }

  std::array<Resident, 2> for_both_sides(std::string_view name, QuantOperand index, float absent) {
    return {Resident(core_, name, dtype(index), absent),
            Resident(core_, name, dtype(index), absent, tiles_.pitch(4))};
  }

  void go_to(std::int64_t tile) {
    const std::int64_t across = tile / tiles_.row_tiles;
    row_tile_ = tile % tiles_.row_tiles;
    first_row_ = row_tile_ * tiles_.rows_per_tile;
    rows_ = std::min(tiles_.rows_per_tile, problem_.rows - first_row_);
    span_ = across / tiles_.segments;
    first_ = across % tiles_.segments * tiles_.segment;
    // The last span may end before this segment starts.
    const std::int64_t span_length =
        std::min(problem_.span, problem_.columns - span_ * problem_.span);
    columns_ = std::clamp<std::int64_t>(span_length - first_, 0, tiles_.segment);
  }

  [[nodiscard]] Transfer slot() const {
    const std::int64_t offset = (span_ * tiles_.row_tiles + row_tile_) * tiles_.slot_bytes();
    return {.address = machine_.workspace(offset, 4 * rows_), .bytes = 4 * rows_};
  }

  // Of a tile's row, from column `start + first_ * spread` of its span on.
  [[nodiscard]] std::byte* address(QuantOperand index, std::int64_t row, std::int64_t group,
                                   std::int64_t start = 0, std::int64_t spread = 1) const {
    const RowOperand& operand = problem_.operands.at(index);
    return operand.data + group * operand.group_stride +
           problem_.row_offset(index, first_row_ + row) + span_ * operand.span_stride +
           (start + first_ * spread) * operand.column_stride;
  }

  // Each row has `sides` lines in the buffer, of which these are number `side`.
  [[nodiscard]] Lines lines(QuantOperand index, std::int64_t start, std::int64_t spread,
                            std::int64_t side, std::int64_t sides) const {
    const std::int64_t bytes = spread * size_of(dtype(index));
    return {
        .count = rows_,
        .bytes = columns_ * bytes,
        .pitch = sides * tiles_.pitch(bytes),
        .offset = side * tiles_.pitch(bytes),
        .address = [=, this](std::int64_t row) { return address(index, row, 0, start, spread); }};
  }

  [[nodiscard]] std::int64_t start_of(std::int64_t side) const {
    return side == 0 ? problem_.gate_column : problem_.linear_column;
  }

  void fetch(Resident& parameter, QuantOperand index, std::int64_t row, std::int64_t group,
             std::int64_t start = 0, std::int64_t spread = 1) const {
    const RowOperand& operand = problem_.operands.at(index);
    if (operand.present)
      parameter.fetch(address(index, row, group, start, spread), operand.column_stride,
                      columns_ * spread);
  }

  // Loads the tile, and leaves what its sink takes in `values`.
  void compute() {
    Buffer& x = core_["x"].next();
    const std::int64_t sides = tiles_.sides();
    for (std::int64_t side = 0; side < sides; ++side)
      core_.load(x, lines(kX, start_of(side), tiles_.spread(), side, sides));
    Buffer& values = core_["values"].next();
    for (std::int64_t row = 0; row < rows_; ++row) {
      std::byte* line = values.write_vector(row * tiles_.pitch(4), 4 * columns_);
      const std::int64_t group = groups_.group_of(first_row_ + row);
      if (group == GroupCursor::kNone) {
        std::fill_n(line, 4 * columns_, std::byte{});
        continue;
      }
      fetch(smooth_scale_, kSmoothScale, row, group);
      const auto finish = [&](std::int64_t column, float value) {
        write_element(line + 4 * column, value * smooth_scale_[column]);
      };
      if (problem_.pairing != Pairing::kNone) {
        gate_row(x, row, group, finish);
        continue;
      }
      const int bytes = size_of(dtype(kX));
      const std::byte* own = x.read_vector(row * tiles_.pitch(bytes), columns_ * bytes);
      for (std::int64_t column = 0; column < columns_; ++column)
        finish(column, widen(own + column * bytes, dtype(kX)));
    }
  }

  template <class Finish>
  void gate_row(const Buffer& x, std::int64_t row, std::int64_t group, const Finish& finish) {
    const std::int64_t sides = tiles_.sides();
    const std::int64_t spread = tiles_.spread();
    const int bytes = size_of(dtype(kX));
    fetch(activation_scale_, kActivationScale, row, group);
    // The gates go to its first row, and the linear terms to its second.
    Buffer& terms = core_["sigmoid_rows"].next();
    for (std::int64_t side = 0; side < sides; ++side) {
      Resident& weight_scale = weight_scales_.at(side);
      Resident& bias = biases_.at(side);
      fetch(weight_scale, kWeightScale, row, group, start_of(side), spread);
      fetch(bias, kBias, row, group, start_of(side), spread);
      const std::byte* own = x.read_vector((row * sides + side) * tiles_.pitch(spread * bytes),
                                           columns_ * spread * bytes);
      for (std::int64_t i = 0; i < columns_ * spread; ++i) {
        const float value =
            bias.is_word()
                ? scalar::to_float(read_element<std::uint32_t>(own + 4 * i) + bias.word(i))
                : widen(own + i * bytes, dtype(kX));
        terms.put(i / spread,
                  scalar::apply_scales(value, weight_scale[i], activation_scale_[0], bias[i]),
                  (side + i % spread) * tiles_.pitch(4));
      }
    }
    const GateFormula& formula = problem_.gate;
    for (std::int64_t column = 0; column < columns_; ++column) {
      auto gate = terms.get<float>(column);
      auto linear = terms.get<float>(column, tiles_.pitch(4));
      if (formula.clamps) {
        gate = scalar::clamp_gate(gate, formula.clamp);
        linear = scalar::clamp_linear(linear, formula.clamp);
      }
      finish(column, scalar::apply_gate(activate(formula, gate), linear, formula.linear_bias));
    }
  }

  // A maximum for each vector of a row waits in the scratch.
  void find_amaxes() {
    constexpr std::int64_t kLanes = kVectorBytes / 4;
    const Buffer& values = core_["values"];
    Buffer& amaxes = core_["peaks"].next();
    Buffer& scratch = core_[tiles_.reduces_in_sigmoid_rows() ? "sigmoid_rows" : "reduce_scratch"];
    for (std::int64_t row = 0; row < rows_; ++row) {
      scratch.next();
      for (std::int64_t column = 0; column < columns_; ++column) {
        const std::uint32_t bits = magnitude_bits(values.get<float>(column, row * tiles_.pitch(4)));
        const std::int64_t vector = column / kLanes;
        scratch.put(vector, column % kLanes == 0
                                ? bits
                                : std::max(bits, scratch.get<std::uint32_t>(vector)));
      }
      std::uint32_t amax = 0;
      for (std::int64_t vector = 0; vector < ceil_div(columns_, kLanes); ++vector)
        amax = std::max(amax, scratch.get<std::uint32_t>(vector));
      amaxes.put(row, amax);
    }
  }

  void sink(std::int64_t row, Buffer& y) {
    const DType result = dtype(kY);
    const int bytes = size_of(result);
    const std::byte* values = core_["values"].read_vector(row * tiles_.pitch(4), 4 * columns_);
    std::byte* line = y.write_vector(row * tiles_.pitch(bytes), columns_ * bytes);
    if (problem_.sink == Sink::kDynamic) {
      const auto found = scalar::dynamic_scale(core_["peaks"].get<float>(row), result);
      core_["scales"].put(row, found.scale);
      for (std::int64_t i = 0; i < columns_; ++i)
        narrow_dynamically(line + i, result, read_element<float>(values + 4 * i), found);
      return;
    }
    const std::int64_t group = groups_.group_of(first_row_ + row);
    if (group == GroupCursor::kNone) {
      std::fill_n(line, columns_ * bytes, std::byte{});
      return;
    }
    fetch(scale_, kStaticScale, row, group);
    fetch(offset_, kStaticOffset, row, group);
    for (std::int64_t i = 0; i < columns_; ++i) {
      auto value = read_element<float>(values + 4 * i);
      if (problem_.sink == Sink::kStatic)
        value = scalar::scale_statically(value, scale_[i], offset_[i]);
      if (problem_.sink == Sink::kRescale) value = scalar::rescale(value, scale_[i], offset_[i]);
      narrow(line + i * bytes, result, value);
    }
  }

  Machine& machine_;
  Core& core_;
  const QuantProblem& problem_;
  const RowTiles& tiles_;
  GroupCursor groups_;
  std::array<Resident, 2> weight_scales_;
  std::array<Resident, 2> biases_;
  Resident activation_scale_;
  Resident smooth_scale_;
  Resident scale_;
  Resident offset_;

  // The tile.
  std::int64_t row_tile_ = 0;
  std::int64_t first_row_ = 0;
  std::int64_t rows_ = 0;
  std::int64_t span_ = 0;
  std::int64_t first_ = 0;
  std::int64_t columns_ = 0;
};

}  // namespace

void run(const QuantProblem& problem, const Plan& plan, Machine& machine) {
  const auto tiles = tiling_to_run<RowTiles>(plan, machine.platform());
  machine.launch(plan, machine.platform().cores, tiles.workspace());
  const auto pass = [&](auto step) {
    machine.run(tiles.split, Schedule::Dealing::kInRuns, step, problem, tiles);
  };
  if (tiles.has_two_passes()) {
    pass(&RowKernel::clear_amaxes);
    pass(&RowKernel::raise_amaxes);
  }
  pass(&RowKernel::write_results);
}

}  // namespace tilewright::ascend
