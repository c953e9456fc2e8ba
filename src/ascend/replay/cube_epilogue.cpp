#include "ascend/replay/cube_epilogue.h"

#include <algorithm>

namespace tilewright::ascend {
namespace {

Resident resident(Core& core, std::string_view name, const Matrix& matrix) {
  return {core, name, matrix.dtype, matrix.fill};
}

}  // namespace

Epilogue::Epilogue(Core& core, const MatmulProblem& problem, const CubeTiles& tiles)
    : core_(core),
      problem_(problem),
      tiles_(tiles),
      operands_{Resident(core, "add", problem[GemmOperand::kAdd].dtype, -0.0F),
                resident(core, "bias", problem[GemmOperand::kBias]),
                resident(core, "", problem[GemmOperand::kRowScale]),
                resident(core, "column_scale", problem[GemmOperand::kColumnScale]),
                resident(core, "out_scale", problem[GemmOperand::kOutScale]),
                resident(core, "out_offset", problem[GemmOperand::kOutOffset])} {}

void Epilogue::write(const Block& block, const Accumulators& accumulators) {
  const Matrix& c = problem_[GemmOperand::kC];
  const std::int64_t bytes = block.columns * size_of(c.dtype);
  for (std::int64_t first = 0; first < block.rows; first += tiles_.epilogue_rows) {
    Block slab = block;
    slab.first_row += first;
    slab.rows = std::min(tiles_.epilogue_rows, block.rows - first);
    add_slices(slab, accumulators, first);
    Buffer& y = core_["y"].next();
    for (std::int64_t row = 0; row < slab.rows; ++row) {
      std::byte* results = y.write_vector(row * in_blocks(bytes), bytes);
      if (accumulators.count == 0) {
        std::fill_n(results, bytes, std::byte{});
      } else {
        finish_row(slab, row, results);
      }
    }
    core_.store(
        y, Transfer{.address = slab.address(problem_, GemmOperand::kC),
                    .bytes = bytes,
                    .levels = {
                        {.count = slab.rows, .global = c.row_stride, .local = in_blocks(bytes)}}});
  }
}

void Epilogue::add_slices(const Block& slab, const Accumulators& accumulators,
                          std::int64_t first_row) {
  const std::int64_t pitch = 4 * tiles_.b.base;
  Buffer& total = core_["total"].next();
  for (std::int64_t slice = 0; slice < accumulators.count; ++slice) {
    Buffer& part = core_["sums"].next();
    core_.load(
        part,
        Transfer{
            .address = accumulators.address + slice * accumulators.slice_bytes +
                       first_row * accumulators.row_bytes,
            .bytes = 4 * slab.columns,
            .levels = {{.count = slab.rows, .global = accumulators.row_bytes, .local = pitch}}});
    const auto add = [&]<class Value>(Value /*zero*/) {
      for (std::int64_t at = 0; at < slab.rows * pitch; at += pitch) {
        for (std::int64_t i = 0; i < slab.columns; ++i) {
          const auto value = part.get<Value>(i, at);
          total.put<Value>(i, slice == 0 ? value : total.get<Value>(i, at) + value, at);
        }
      }
    };
    if (problem_.is_integer()) {
      add(std::uint32_t{});
    } else {
      add(0.0F);
    }
  }
}

void Epilogue::finish_row(const Block& slab, std::int64_t row, std::byte* results) {
  using enum GemmOperand;
  for (const GemmOperand each : {kAdd, kBias, kRowScale, kColumnScale, kOutScale, kOutOffset}) {
    if (problem_[each].present)
      operand(each).fetch(slab.address(problem_, each, row), problem_[each].column_stride,
                          slab.columns);
  }
  const DType dtype = problem_[kC].dtype;
  const std::byte* accumulators =
      core_["total"].read_vector(row * 4 * tiles_.b.base, 4 * slab.columns);
  for (std::int64_t i = 0; i < slab.columns; ++i) {
    const auto sum = read_element<std::uint32_t>(accumulators + 4 * i);
    const scalar::EpilogueColumn column{.integer_bias = operand(kBias).word(i),
                                        .scale = operand(kColumnScale)[i],
                                        .bias = operand(kBias)[i]};
    std::byte* result = results + i * size_of(dtype);
    if (dtype == DType::kInt32) {
      write_element(result, scalar::integer_epilogue(sum, column));
      continue;
    }
    float value = problem_.is_integer()
                      ? scalar::scaled_epilogue<true>(sum, column, operand(kRowScale)[i])
                      : scalar::float_epilogue(sum, column) + operand(kAdd)[i];
    if (dtype == DType::kInt8)
      value = scalar::scale_statically(value, operand(kOutScale)[i], operand(kOutOffset)[i]);
    narrow(result, dtype, value);
  }
}

}  // namespace tilewright::ascend
