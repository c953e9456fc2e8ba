// Which parts of its input each change of layout copies to which parts of its output.

#include "tilewright/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <bitset>
#include <limits>
#include <vector>

#include "core/fractal.h"
#include "core/integer.h"
#include "ops/layout/call.h"

namespace tilewright {
namespace {

using View = LayoutCall::View;
using Part = LayoutCall::Part;

Dims checked_perm(const Arguments& arguments, const Dims& shape, const std::optional<Dims>& given) {
  const int rank = shape.rank();
  Dims perm = given.value_or(shape);
  std::bitset<kMaxRank> seen;
  for (int axis = 0; axis < perm.rank(); ++axis) {
    if (!given) perm[axis] = rank - 1 - axis;
    if (perm[axis] < -rank || perm[axis] >= rank) break;
    if (perm[axis] < 0) perm[axis] += rank;
    seen[perm[axis]] = true;
  }
  if (perm.rank() != rank || std::cmp_not_equal(seen.count(), rank)) {
    arguments.fail(
        "perm",
        fmt::format("be a permutation of the {} axes of x, of shape {}", rank, to_string(shape)),
        to_string(given.value_or(perm)));
  }
  return perm;
}

void check_images(const Arguments& arguments, const Dims& shape, BlockShape block) {
  if (shape.rank() != 4)
    arguments.fail("x", "have the four axes N, H, W and C", "shape " + to_string(shape));
  // Beyond this, no result could be addressed.
  const auto fits = [](std::int64_t size, std::int64_t factor) {
    return std::max<std::int64_t>(size, 1) <= std::numeric_limits<std::int64_t>::max() / factor;
  };
  if (block.height < 1 || block.width < 1 || !fits(block.height, block.width) ||
      !fits(std::ranges::max(shape.slice(0, 3)), block.height * block.width)) {
    arguments.fail("block", "be a positive height and width that the result can have",
                   to_string(Dims{block.height, block.width}));
  }
}

// Both as [N, H, height, W, width, C].
Part match_pixels(const View& batched, const View& spread, BlockShape block) {
  const std::int64_t images = spread.shape[0];
  return {
      .source = batched.split(0, block.height * block.width, images)
                    .split(0, block.height, block.width)
                    .permuted({2, 3, 0, 4, 1, 5}),
      .target =
          spread.split(2, batched.shape[2], block.width).split(1, batched.shape[1], block.height)};
}

Part reversed(const Part& part) {
  return {.source = part.target, .target = part.source.value_or(part.target)};
}

Dims fractal_shape(const Dims& matrices, DType dtype) {
  const int rank = matrices.rank();
  const std::int64_t columns = kFractalRowBytes / size_of(dtype);
  return matrices.slice(0, rank - 2)
      .append(ceil_div(matrices[rank - 1], columns))
      .append(ceil_div(matrices[rank - 2], kFractalRows))
      .append(kFractalRows)
      .append(columns);
}

// Some fractals along an axis, and the same elements of each.
struct Band {
  std::int64_t first_fractal;
  std::int64_t fractals;
  std::int64_t first;
  std::int64_t count;
};

// The whole fractals, the elements of the last one, and its padding.
std::array<Band, 3> bands_of(std::int64_t size, std::int64_t side) {
  const std::int64_t whole = size / side;
  const std::int64_t rest = size % side;
  return {{{.first_fractal = 0, .fractals = whole, .first = 0, .count = side},
           {.first_fractal = whole, .fractals = 1, .first = 0, .count = rest},
           {.first_fractal = whole,
            .fractals = rest > 0 ? 1 : 0,
            .first = rest,
            .count = side - rest}}};
}

// From the matrices to the fractals, as [..., M / 16, 16, K / c0, c0].
std::vector<Part> match_fractals(const View& matrices, const View& fractals) {
  const int row = matrices.shape.rank() - 2;
  Dims perm;
  for (int axis = 0; axis < row; ++axis) perm = perm.append(axis);
  const View by_rows = fractals.permuted(perm.append(row + 1).append(row + 2).append(row));
  const std::int64_t width = fractals.shape.back();
  std::vector<Part> parts;
  for (const Band& down : bands_of(matrices.shape[row], kFractalRows)) {
    for (const Band& across : bands_of(matrices.shape[row + 1], width)) {
      if (down.fractals * down.count * across.fractals * across.count == 0) continue;
      Part part{.source = std::nullopt,
                .target = by_rows.narrowed(row, down.first_fractal, down.fractals)
                              .narrowed(row + 1, down.first, down.count)
                              .narrowed(row + 2, across.first_fractal, across.fractals)
                              .narrowed(row + 3, across.first, across.count)};
      if (down.first == 0 && across.first == 0) {
        part.source = matrices.narrowed(row, down.first_fractal * kFractalRows, 0)
                          .narrowed(row + 1, across.first_fractal * width, 0)
                          .split(row + 1, across.fractals, across.count)
                          .split(row, down.fractals, down.count);
      }
      parts.push_back(part);
    }
  }
  return parts;
}

}  // namespace

std::unique_ptr<Call> prepare_transpose(const Tensor& x, const TransposeOptions& options) {
  auto call = std::make_unique<LayoutCall>("transpose", x);
  const Dims perm = checked_perm(call->arguments(), x.shape(), options.perm);
  call->set_result(View::of(x).permuted(perm).shape, [perm](const View& input, const View& output) {
    return std::vector<Part>{{.source = input.permuted(perm), .target = output}};
  });
  return call;
}

std::unique_ptr<Call> prepare_batch_to_space(const Tensor& x, BlockShape block) {
  auto call = std::make_unique<LayoutCall>("batch_to_space", x);
  const Dims& shape = x.shape();
  check_images(call->arguments(), shape, block);
  const std::int64_t pixels = block.height * block.width;
  if (shape[0] % pixels != 0) {
    call->arguments().fail(
        "x", fmt::format("have a batch that is a multiple of the block's {} pixels", pixels),
        "shape " + to_string(shape));
  }
  call->set_result({shape[0] / pixels, shape[1] * block.height, shape[2] * block.width, shape[3]},
                   [block](const View& input, const View& output) {
                     return std::vector{match_pixels(input, output, block)};
                   });
  return call;
}

std::unique_ptr<Call> prepare_space_to_batch(const Tensor& x, BlockShape block) {
  auto call = std::make_unique<LayoutCall>("space_to_batch", x);
  const Dims& shape = x.shape();
  check_images(call->arguments(), shape, block);
  if (shape[1] % block.height != 0 || shape[2] % block.width != 0) {
    call->arguments().fail(
        "x",
        fmt::format("have a height and width that are multiples of the block's {} and {}",
                    block.height, block.width),
        "shape " + to_string(shape));
  }
  call->set_result({shape[0] * block.height * block.width, shape[1] / block.height,
                    shape[2] / block.width, shape[3]},
                   [block](const View& input, const View& output) {
                     return std::vector{reversed(match_pixels(output, input, block))};
                   });
  return call;
}

std::unique_ptr<Call> prepare_to_nz(const Tensor& x) {
  auto call = std::make_unique<LayoutCall>("to_nz", x);
  if (x.rank() < 2 || x.rank() > kMaxRank - 2) {
    call->arguments().fail("x", fmt::format("be [..., M, K], with at most {} axes", kMaxRank - 2),
                           "shape " + to_string(x.shape()));
  }
  call->set_result(fractal_shape(x.shape(), x.dtype()), match_fractals);
  return call;
}

std::unique_ptr<Call> prepare_from_nz(const Tensor& x, const Dims& shape) {
  auto call = std::make_unique<LayoutCall>("from_nz", x);
  const Arguments& arguments = call->arguments();
  if (x.rank() < 4)
    arguments.fail("x", "be [..., K / c0, M / 16, 16, c0]", "shape " + to_string(x.shape()));
  const bool is_size = std::ranges::all_of(
      shape, [](std::int64_t size) { return size >= 0 && size < std::int64_t{1} << 60; });
  if (!is_size || (shape.rank() != 2 && shape.rank() != x.rank() - 2)) {
    arguments.fail("shape", fmt::format("be the result's {} sizes, or its last two", x.rank() - 2),
                   to_string(shape));
  }
  const Dims whole = shape.rank() == 2
                         ? x.shape().slice(0, x.rank() - 4).append(shape[0]).append(shape[1])
                         : shape;
  if (const Dims expected = fractal_shape(whole, x.dtype()); expected != x.shape()) {
    arguments.fail("x",
                   fmt::format("have shape {} to hold {} of shape {}", to_string(expected),
                               name_of(x.dtype()), to_string(whole)),
                   to_string(x.shape()));
  }
  call->set_result(whole, [](const View& input, const View& output) {
    std::vector<Part> parts = match_fractals(output, input);
    std::erase_if(parts, [](const Part& part) { return !part.source; });
    std::ranges::transform(parts, parts.begin(), reversed);
    return parts;
  });
  return call;
}

void transpose(const Tensor& x, const MutableTensor& y, const TransposeOptions& options,
               const Context& context) {
  prepare_transpose(x, options)->run({&y, 1}, context);
}

void batch_to_space(const Tensor& x, BlockShape block, const MutableTensor& y,
                    const Context& context) {
  prepare_batch_to_space(x, block)->run({&y, 1}, context);
}

void space_to_batch(const Tensor& x, BlockShape block, const MutableTensor& y,
                    const Context& context) {
  prepare_space_to_batch(x, block)->run({&y, 1}, context);
}

void to_nz(const Tensor& x, const MutableTensor& y, const Context& context) {
  prepare_to_nz(x)->run({&y, 1}, context);
}

void from_nz(const Tensor& x, const Dims& shape, const MutableTensor& y, const Context& context) {
  prepare_from_nz(x, shape)->run({&y, 1}, context);
}

}  // namespace tilewright
