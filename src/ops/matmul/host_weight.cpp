#include "ops/matmul/host_weight.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "core/overlap.h"
#include "cpu/runtime/staging.h"
#include "cuda/backend.h"
#include "numeric/elements.h"
#include "numeric/mxfp4.h"
#include "tilewright/device.h"

namespace tilewright {
namespace {

using Line = std::vector<std::uint8_t>;

void transfer(void* target, const void* source, std::size_t bytes, Device gpu, void* stream) {
  const cuda::Queue queue{.device = gpu.index, .stream = stream};
  cuda::copy(target, source, bytes, queue);
  cuda::synchronize(queue);
}

DType narrowest_dtype(const std::vector<float>& scales) {
  for (const DType dtype : {DType::kBFloat16, DType::kFloat16}) {
    const auto fits = [&](float scale) {
      std::array<std::byte, 4> narrow{};
      scalar::write_float(narrow.data(), dtype, scale);
      return scalar::bits_of(scalar::read_float(narrow.data(), dtype)) == scalar::bits_of(scale);
    };
    if (std::ranges::all_of(scales, fits)) return dtype;
  }
  return DType::kFloat32;
}

// Moves rows between a HostWeight and memory that is laid out as weight_layout.h says.
class Arrangement {
 public:
  Arrangement(const WeightSpec& spec, Device::Kind kind, std::byte* memory)
      : spec_(spec), on_cpu_(kind == Device::Kind::kCpu), memory_(memory) {}

  // The memory starts as zeros.
  void put(const HostWeight& weight, std::int64_t row, Line& line) const {
    clear(line);
    for_each_block([&](std::int64_t in_row, std::int64_t in_line, std::int64_t bytes) {
      std::memcpy(&line[in_line], &weight.codes[row * weight.row_bytes() + in_row], bytes);
    });
    for (std::uint8_t& code : line) code ^= flip_;
    if (layout_.code_bits == 4) {
      for_each_half(row, [&](std::int64_t k, std::uint8_t& byte, int shift) {
        byte |= (line[k] & 15) << shift;
      });
    } else {
      cpu::copy_strided(first_byte(row), word_stride(), reinterpret_cast<std::byte*>(line.data()),
                        4, 4, std::ssize(line) / 4);
    }
    for_each_entry(row, [&](std::int64_t index, std::byte* scale, std::byte* zero) {
      scalar::write_float(scale, spec_.scale_dtype, weight.scales[index]);
      if (spec_.has_zero) write_element(zero, weight.zeros[index]);
    });
  }

  void get(HostWeight& weight, std::int64_t row, Line& line) const {
    clear(line);
    if (layout_.code_bits == 4) {
      const int sign = layout_.codes == Codes::kInt4 ? 8 : 0;
      for_each_half(row, [&](std::int64_t k, const std::uint8_t& byte, int shift) {
        line[k] = ((byte >> shift & 15) ^ flip_ ^ sign) - sign;
      });
    } else {
      cpu::copy_strided(reinterpret_cast<std::byte*>(line.data()), 4, first_byte(row),
                        word_stride(), 4, std::ssize(line) / 4);
      for (std::uint8_t& code : line) code ^= flip_;
    }
    for_each_block([&](std::int64_t in_row, std::int64_t in_line, std::int64_t bytes) {
      std::memcpy(&weight.codes[row * weight.row_bytes() + in_row], &line[in_line], bytes);
    });
    for_each_entry(row, [&](std::int64_t index, const std::byte* scale, const std::byte* zero) {
      weight.scales[index] = scalar::read_float(scale, spec_.scale_dtype);
      if (spec_.has_zero) weight.zeros[index] = read_element<std::int8_t>(zero);
    });
  }

 private:
  void clear(Line& line) const {
    line.assign(round_up(layout_.depth, kShortRun) * size_of(layout_.dtype), 0);
  }

  [[nodiscard]] std::int64_t word_stride() const { return on_cpu_ ? 4 * kWeightPanel : 4; }

  [[nodiscard]] std::byte* first_byte(std::int64_t row) const {
    const std::int64_t column = row % layout_.n;
    std::byte* group = memory_ + row / layout_.n * layout_.group_bytes;
    if (on_cpu_) {
      const std::int64_t inside = column % kWeightPanel;
      return group + (column - inside) * layout_.line_bytes + 4 * inside;
    }
    return group + (layout_.code_bits == 4 ? column / 16 * 16 + column % 8 * 2 : column) *
                       layout_.line_bytes;
  }

  // Gives `visit` the bytes before each block in a row and in a line, and its own.
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    const int size = size_of(layout_.dtype);
    for (std::int64_t k = 0, at = 0; k < layout_.k; k += layout_.block, at += layout_.block_pitch)
      visit(k * size, at * size, std::min(layout_.block, layout_.k - k) * size);
  }

  // Gives `visit` each position in a line of 4-bit codes, its byte, and the bits below it there.
  template <class Visit>
  void for_each_half(std::int64_t row, const Visit& visit) const {
    auto* first = reinterpret_cast<std::uint8_t*>(first_byte(row));
    const int upper = row % layout_.n % 16 < 8 ? 0 : 4;
    for (std::int64_t k = 0, end = 2 * layout_.line_bytes; k < end; k += 8) {
      for (int i = 0; i < 8; ++i) {
        visit(k + i, first[on_cpu_ ? k / 8 * word_stride() + i % 4 : k + i],
              on_cpu_ ? i & 4 : upper);
      }
    }
  }

  // Gives `visit` the index in a HostWeight of each of a row's blocks, and its scale and zero
  // point.
  template <class Visit>
  void for_each_entry(std::int64_t row, const Visit& visit) const {
    if (!is_quantized(spec_.format)) return;
    const std::int64_t first = layout_.entry(row / layout_.n, row % layout_.n, 0);
    for (std::int64_t block = 0; block < layout_.blocks; ++block) {
      const std::int64_t entry = first + block * kWeightPanel;
      visit(row * layout_.blocks + block,
            memory_ + layout_.scales + entry * size_of(spec_.scale_dtype),
            spec_.has_zero ? memory_ + layout_.zeros + entry : nullptr);
    }
  }

  WeightSpec spec_;
  WeightLayout layout_{spec_};
  bool on_cpu_;
  std::byte* memory_;
  std::uint8_t flip_ =
      on_cpu_ && (spec_.format == WeightFormat::kInt8 || spec_.format == WeightFormat::kInt4)
          ? 1 << (layout_.code_bits - 1)
          : 0;
};

}  // namespace

void check_spec(const Arguments& arguments, std::string_view name, const WeightSpec& spec) {
  const Dims& shape = spec.shape;
  if (shape.rank() != 2 && shape.rank() != 3)
    arguments.fail(name, "be [N, K] or [G, N, K]", "shape " + to_string(shape));
  // Padding makes no weight this many times as large.
  constexpr std::int64_t kPadding = kWeightPanel * kShortRun * 2;
  Dims padded{kPadding};
  for (const std::int64_t size : shape) padded = padded.append(size == 0 ? 1 : size);
  arguments.check_size(name, {.shape = padded});
  if (!spec.block) return;
  const auto [rows, columns] = *spec.block;
  const std::string given = fmt::format("({}, {})", rows, columns);
  if (rows < 1 || columns < 1) arguments.fail("block", "be positive", given);
  if (!is_quantized(spec.format))
    arguments.fail("block", fmt::format("be absent, as {} has no scales", name_of(spec.format)),
                   given);
  if (spec.format == WeightFormat::kMxfp4 && (rows != 1 || columns != kMxfp4Block))
    arguments.fail("block", fmt::format("be {} columns for mxfp4", kMxfp4Block), given);
}

HostTensor::HostTensor(const Tensor& tensor, void* stream) : view_(tensor) {
  if (tensor.device().kind == Device::Kind::kCpu) return;
  std::int64_t before = 0;
  if (tensor.size() > 0) {
    const Extent extent = extent_of(tensor);
    before = reinterpret_cast<std::intptr_t>(tensor.data()) - extent.first;
    copy_.resize(extent.last - extent.first + 1);
    transfer(copy_.data(), tensor.data() - before, copy_.size(), tensor.device(), stream);
  }
  view_ = Tensor(copy_.data() + before, tensor.dtype(), tensor.shape(), tensor.strides());
}

void HostTensor::read_row(std::int64_t row, std::byte* target) const {
  if (view_.size() == 0) return;
  const int size = size_of(view_.dtype());
  const int axis = view_.rank() - 2;
  const Dims& strides = view_.strides();
  const std::int64_t n = view_.shape()[axis];
  cpu::copy_strided(target, size,
                    view_.data() + (row / n * strides[0] + row % n * strides[axis]) * size,
                    strides.back() * size, size, view_.shape().back());
}

HostWeight::HostWeight(const WeightSpec& weight_spec)
    : spec(weight_spec),
      layout(spec),
      codes(rows() * row_bytes()),
      scales(is_quantized(spec.format) ? rows() * layout.blocks : 0, 1.0F),
      zeros(spec.has_zero ? scales.size() : 0) {}

HostWeight::HostWeight(const Weight& packed, void* stream) : HostWeight(packed.spec()) {
  const HostTensor storage(packed.storage(), stream);
  const Arrangement arrangement(spec, packed.device().kind, writable_data(storage.view()));
  for_each_row<Line>([&](std::int64_t row, Line& line) { arrangement.get(*this, row, line); });
}

Weight HostWeight::pack(Device device, const WeightMemory& memory) const {
  WeightSpec stored = spec;
  stored.scale_dtype = narrowest_dtype(scales);
  const std::int64_t bytes = WeightLayout(stored).bytes;
  const auto owner = memory.allocate ? nullptr : std::make_shared<DeviceBuffer>(bytes, device);
  auto* data = owner ? owner->data() : static_cast<std::byte*>(memory.allocate(bytes));
  Weight weight(stored, Tensor(data, DType::kUInt8, {bytes}, device), owner);
  const bool on_cpu = device.kind == Device::Kind::kCpu;
  std::vector<std::byte> staged(on_cpu ? 0 : bytes);
  if (on_cpu) std::fill_n(data, bytes, std::byte{0});
  const Arrangement arrangement(stored, device.kind, on_cpu ? data : staged.data());
  for_each_row<Line>([&](std::int64_t row, Line& line) { arrangement.put(*this, row, line); });
  if (!staged.empty()) transfer(data, staged.data(), bytes, device, memory.stream);
  return weight;
}

}  // namespace tilewright
