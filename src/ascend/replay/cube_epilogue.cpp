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
      terms_{Resident(core, "add", problem[Term::kAdd].dtype, -0.0F),
             resident(core, "bias", problem[Term::kBias]),
             resident(core, "", problem[Term::kRowScale]),
             resident(core, "column_scale", problem[Term::kColumnScale]),
             resident(core, "out_scale", problem[Term::kOutScale]),
             resident(core, "out_offset", problem[Term::kOutOffset])} {}

void Epilogue::write(const Block& block, const Sums& sums) {
  const Matrix& c = problem_[Term::kC];
  const std::int64_t bytes = block.columns * size_of(c.dtype);
  for (std::int64_t first = 0; first < block.rows; first += tiles_.epilogue_rows) {
    Block strip = block;
    strip.first_row += first;
    strip.rows = std::min(tiles_.epilogue_rows, block.rows - first);
    add_slices(strip, sums, first);
    Buffer& y = core_["y"].next();
    for (std::int64_t row = 0; row < strip.rows; ++row) {
      std::byte* results = y.write_vector(row * in_blocks(bytes), bytes);
      if (sums.count == 0) {
        std::fill_n(results, bytes, std::byte{});
      } else {
        finish_row(strip, row, results);
      }
    }
    core_.store(
        y, Transfer{.address = strip.address(problem_, Term::kC),
                    .bytes = bytes,
                    .levels = {
                        {.count = strip.rows, .global = c.row_stride, .local = in_blocks(bytes)}}});
  }
}

void Epilogue::add_slices(const Block& strip, const Sums& sums, std::int64_t first_row) {
  const std::int64_t pitch = 4 * tiles_.b.base;
  Buffer& total = core_["total"].next();
  for (std::int64_t slice = 0; slice < sums.count; ++slice) {
    Buffer& part = core_["sums"].next();
    core_.load(
        part,
        Transfer{.address = sums.address + slice * sums.slice_bytes + first_row * sums.row_bytes,
                 .bytes = 4 * strip.columns,
                 .levels = {{.count = strip.rows, .global = sums.row_bytes, .local = pitch}}});
    const auto add = [&]<class Value>(Value /*zero*/) {
      for (std::int64_t at = 0; at < strip.rows * pitch; at += pitch) {
        for (std::int64_t i = 0; i < strip.columns; ++i) {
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

void Epilogue::finish_row(const Block& strip, std::int64_t row, std::byte* results) {
  using enum Term;
  for (const Term each : {kAdd, kBias, kRowScale, kColumnScale, kOutScale, kOutOffset}) {
    if (problem_[each].present)
      term(each).fetch(strip.address(problem_, each, row), problem_[each].column_stride,
                       strip.columns);
  }
  const DType dtype = problem_[kC].dtype;
  const std::byte* sums = core_["total"].read_vector(row * 4 * tiles_.b.base, 4 * strip.columns);
  for (std::int64_t i = 0; i < strip.columns; ++i) {
    const std::uint32_t sum = read_element<std::uint32_t>(sums + 4 * i) + term(kBias).word(i);
    std::byte* result = results + i * size_of(dtype);
    if (dtype == DType::kInt32) {
      write_element(result, sum);
      continue;
    }
    float value =
        problem_.is_integer()
            ? scalar::apply_scales(scalar::to_float(sum), term(kColumnScale)[i], term(kRowScale)[i],
                                   term(kBias)[i])
            : scalar::from_bits(sum) + scalar::product_bias(term(kBias)[i]) + term(kAdd)[i];
    if (dtype == DType::kInt8)
      value = scalar::scale_statically(value, term(kOutScale)[i], term(kOutOffset)[i]);
    narrow(result, dtype, value);
  }
}

}  // namespace tilewright::ascend
