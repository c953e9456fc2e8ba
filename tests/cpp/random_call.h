// A seeded call, in hostile layouts, inside one block of memory.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "core/integer.h"
#include "numeric/scalar.h"
#include "tilewright/tilewright.h"

namespace tilewright {

/// Small calls reach the rare strategies on made-up platforms. Large ones have a model's sizes, and
/// reach the plans that real calls get.
enum class Size : std::uint8_t { kSmall, kLarge };

/// All tensors lie in `memory()`, with garbage around them and in the outputs. Comparing the whole
/// of it after two runs therefore also finds stray writes.
class RandomCall {
 public:
  static constexpr unsigned kSeeds = 1500;

  [[nodiscard]] const std::vector<std::byte>& memory() const { return memory_; }

  /// Runs on a copy of the memory at `base`, and returns the plan.
  Plan run(std::byte* base, Device device, const Context& context) {
    const auto call = prepare(base, device);
    call->run(outputs(), context);
    return call->plan(*context.platform, outputs());
  }

  /// The same, for later launches.
  std::pair<BoundCall, Plan> bind(std::byte* base, Device device, const Context& context) {
    const auto call = prepare(base, device);
    return {call->bind(outputs(), context), call->plan(*context.platform, outputs())};
  }

 protected:
  RandomCall(unsigned seed, Size size)
      : random_(seed), large_(size == Size::kLarge), tidy_(chance(2) || (large_ && chance(2))) {}

  struct Place {
    Spec spec;
    Dims strides;
    std::int64_t offset;
  };
  using Optional = std::optional<Place>;

  std::int64_t below(std::int64_t end) { return static_cast<std::int64_t>(random_() % end); }
  bool chance(unsigned one_in) { return random_() % one_in == 0; }
  std::int64_t up_to(unsigned log) {
    return 1 + static_cast<std::int64_t>(random_() % (2U << (random_() % log)));
  }
  template <class Value>
  Value pick(std::initializer_list<Value> values) {
    return values.begin()[random_() % values.size()];
  }
  DType any_float() { return pick({DType::kFloat32, DType::kFloat16, DType::kBFloat16}); }
  DType any_code() { return pick({DType::kInt8, DType::kFloat8E4M3}); }

  [[nodiscard]] bool is_large() const { return large_; }

  /// From half of `most` to about all of it, and often at a tile's edge.
  std::int64_t near_edge(std::int64_t most) {
    const auto power = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(most | 1));
    return std::max<std::int64_t>(pick({power - 1, power, power + 1, most, most | 1}), 1);
  }

  /// From about a hundred to 16,000, and mostly aligned.
  std::int64_t model_width() {
    const std::int64_t least = 64 << below(8);
    return round_up(least + below(least), pick({1, 8, 16, 64, 128, 128, 1024}));
  }

  /// Of 100,000 to 4 million elements. One axis, most often the last, has a model's width.
  Dims large_shape(int rank) {
    Dims shape = Dims::zeros(rank);
    const std::int64_t least = std::int64_t{1} << (17 + below(5));
    std::int64_t left = least + below(least);
    const std::int64_t wide = chance(4) ? below(rank) : rank - 1;
    for (int done = 0; done < rank; ++done) {
      std::int64_t size = done == 0 ? model_width() : std::min(up_to(4), left);
      if (done == rank - 1) size = near_edge(left);
      shape[static_cast<int>((wide + done) % rank)] = size;
      left = std::max<std::int64_t>(left / size, 1);
    }
    return shape;
  }

  /// If small, of up to about 200,000 elements, with axes that are short, long, or multiples of 16.
  Dims any_shape(int rank) {
    if (large_) return large_shape(std::max(rank, 2));
    Dims shape = Dims::zeros(rank);
    std::int64_t left = up_to(18) + (chance(2) ? 20'000 : 0);
    const std::int64_t first = below(std::max(rank, 1));
    for (int done = 0; done < rank; ++done) {
      const auto even = static_cast<std::int64_t>(std::pow(left, 1.0 / (rank - done)));
      std::int64_t size = done == rank - 1 ? left : 1 + below(chance(4) ? 4 : 2 * even + 1);
      if (size > 8 && chance(2)) size = round_up(size, 16);
      shape[static_cast<int>((first + done) % rank)] = size;
      left = std::max<std::int64_t>(left / size, 1);
    }
    return shape;
  }

  SwigluOptions gate_options() {
    return {.gate = pick({Gate::kFirst, Gate::kSecond, Gate::kEven}),
            .activation = pick({Activation::kSilu, Activation::kGelu, Activation::kGeluTanh}),
            .clamp = chance(2) ? std::optional(4.0F) : std::nullopt,
            .alpha = pick({1.0F, 1.702F}),
            .linear_bias = pick({0.0F, 1.0F})};
  }

  /// int32 or int64. `value` takes an element's number, counted with the first axis innermost.
  template <class Value>
  Place place_indices(const Dims& shape, const Value& value) {
    const Place where = place(shape, pick({DType::kInt32, DType::kInt64}));
    for (std::int64_t index = 0; index < shape.product(); ++index) {
      const std::int64_t own = value(index);
      std::memcpy(element(where, index), &own, size_of(where.spec.dtype));
    }
    return where;
  }

  /// Uneven counts, which leave a few of the rows over.
  Place place_groups(std::int64_t count, std::int64_t rows) {
    std::vector<std::int64_t> sizes(count);
    return place_indices({count}, [&](std::int64_t group) {
      for (std::int64_t row = 0; row < rows && group == 0; ++row) {
        if (!chance(10)) ++sizes[below(1 + below(count))];
      }
      return sizes[group];
    });
  }

  /// While it is set, floats are small whole numbers.
  void use_whole_numbers(bool whole) { whole_numbers_ = whole; }

  // Fills the whole extent, gaps included, with values of the dtype.
  Place place(const Dims& shape, DType dtype, bool permuted = false) {
    Place result{.spec = {.shape = shape, .dtype = dtype}, .strides = shape, .offset = 0};
    std::int64_t extent = !tidy_ && chance(5) ? 2 : 1;
    std::vector<int> order(shape.rank());
    std::iota(order.rbegin(), order.rend(), 0);
    if (permuted) std::ranges::shuffle(order, random_);
    for (const int axis : order) {
      const bool reversed = !tidy_ && chance(8);
      result.strides[axis] = reversed ? -extent : extent;
      if (reversed) result.offset += (shape[axis] - 1) * extent;
      extent = extent * shape[axis] + (!tidy_ && chance(3) ? pick({1, 2, 16}) : 0);
    }
    const std::int64_t size = size_of(dtype);
    const std::int64_t start =
        static_cast<std::int64_t>(memory_.size()) + (tidy_ ? 0 : pick({0, 1, 2}) * size);
    memory_.resize((start + extent * size) / 256 * 256 + 512, std::byte{0x5A});
    result.offset = start + result.offset * size;
    const bool specials = chance(6) && !whole_numbers_;
    magnitude_ = chance(12) ? pick({2e37F, 1e18F, 1e-20F, 1e-39F})
                            : 1;  // Sums or squares overflow or underflow.
    for (std::int64_t i = 0; i < extent; ++i) {
      const std::uint64_t bits = random_bits(dtype, specials) * (size >= 8 ? 0x100000001 : 1ULL);
      std::memcpy(&memory_[start + i * size], std::array{bits, ~bits}.data(), size);
    }
    return result;
  }

  /// Gives a tensor's first element's value to all but about one in `rarely` of the others.
  void make_constant(const Place& where, unsigned rarely) {
    for (std::int64_t index = 1; index < where.spec.shape.product(); ++index) {
      if (!chance(rarely))
        std::memcpy(element(where, index), element(where, 0), size_of(where.spec.dtype));
    }
  }

  std::uint32_t random_bits(DType dtype, bool specials) {
    if (specials && chance(2000)) return random_();
    float value = std::normal_distribution(0.0F, 3.0F)(random_);
    if (specials && chance(5000)) value = pick({NAN, INFINITY, -INFINITY, -0.0F, -100.0F, 1e-39F});
    value = whole_numbers_ ? std::round(value) : value * magnitude_;
    if (dtype == DType::kFloat32) return scalar::bits_of(value);
    if (dtype == DType::kFloat16) return scalar::encode_float16(value);
    if (dtype == DType::kBFloat16) return scalar::encode_bfloat16(value);
    return dtype == DType::kInt32 ? random_() % 15 - 7 : random_();
  }

  /// Ends a constructor. `over` names inputs that the first outputs of their shape and dtype
  /// replace.
  void finish(std::function<std::unique_ptr<Call>()> prepare_call, std::vector<Place> over = {}) {
    prepare_ = std::move(prepare_call);
    const auto call = prepare(memory_.data(), {});
    for (const Spec& spec : call->results()) {
      const bool in_place = !over.empty() && over.back().spec == spec;
      outputs_.push_back(in_place ? over.back() : place(spec.shape, spec.dtype));
      if (in_place) over.pop_back();
    }
  }

  [[nodiscard]] MutableTensor view(const Place& where) const {
    return {base_ + where.offset, where.spec.dtype, where.spec.shape, where.strides, device_};
  }

  [[nodiscard]] std::optional<Tensor> view(const Optional& where) const {
    return where ? std::optional<Tensor>(view(*where)) : std::nullopt;
  }

 private:
  std::byte* element(const Place& where, std::int64_t index) {
    const Dims& shape = where.spec.shape;
    std::int64_t offset = 0;
    for (int axis = 0; axis < shape.rank(); index /= shape[axis++])
      offset += index % shape[axis] * where.strides[axis];
    return &memory_[where.offset + offset * size_of(where.spec.dtype)];
  }

  [[nodiscard]] std::vector<MutableTensor> outputs() const {
    std::vector<MutableTensor> views;
    views.reserve(outputs_.size());
    for (const Place& output : outputs_) views.push_back(view(output));
    return views;
  }

  std::unique_ptr<Call> prepare(std::byte* base, Device device) {
    base_ = base;
    device_ = device;
    return prepare_();
  }

  std::mt19937 random_;
  bool large_;
  bool tidy_;  // Contiguous and aligned.
  float magnitude_ = 1;
  bool whole_numbers_ = false;
  std::vector<std::byte> memory_;
  std::vector<Place> outputs_;
  std::function<std::unique_ptr<Call>()> prepare_;
  std::byte* base_ = nullptr;
  Device device_;
};

}  // namespace tilewright
