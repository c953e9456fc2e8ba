// The token family's problems. Plain data, which CUDA kernels take by value.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/bytes.h"
#include "core/walk.h"

namespace tilewright {

TW_ANYWHERE std::int64_t read_index(const std::byte* address, DType dtype) {
  return dtype == DType::kInt64 ? read_element<std::int64_t>(address)
                                : read_element<std::int32_t>(address);
}

/// Copies runs of bytes, each from a place that an index chooses.
struct SelectProblem {
  enum Walked : std::uint8_t { kSource, kTarget, kIndex, kWalked };

  const std::byte* source = nullptr;
  std::byte* target = nullptr;
  const std::byte* index = nullptr;
  DType index_dtype = DType::kInt64;
  /// The source's, with the stride in bytes.
  std::int64_t axis_size = 0;
  std::int64_t axis_stride = 0;

  Walk<kWalked> walk;
  std::int64_t runs = 0;
  std::int64_t run_bytes = 0;
  /// Up to 16. It divides every run's size and addresses.
  int unit_bytes = 1;

  struct Run {
    /// Null for zeros.
    const std::byte* source;
    std::byte* target;
  };

  [[nodiscard]] TW_ANYWHERE Run run(const Walk<kWalked>::Offsets& offsets) const {
    const std::int64_t chosen = read_index(index + offsets[kIndex], index_dtype);
    const bool exists = chosen >= 0 && chosen < axis_size;
    return {.source = exists ? source + offsets[kSource] + chosen * axis_stride : nullptr,
            .target = target + offsets[kTarget]};
  }

  template <class Visit>
  void for_each_address(const Visit& visit) {
    visit(source);
    visit(target);
    visit(index);
  }
};

struct SampleProblem {
  enum Option : std::uint8_t { kTemperature, kTopP, kMinP, kTopK, kSeed, kPosition, kOptions };
  /// What `walk` gives a row's offsets in, after each option's.
  enum Walked : std::uint8_t { kLogits = kOptions, kTokens, kWalked };

  /// A tensor, or without `data` one of the numbers.
  struct Source {
    const std::byte* data = nullptr;
    DType dtype = DType::kFloat32;
    float real = 0;
    std::int64_t integer = 0;
  };

  const std::byte* logits = nullptr;
  DType dtype = DType::kFloat32;
  /// From one logit to the next, in bytes.
  std::int64_t stride = 0;
  int vocabulary = 0;
  std::int64_t rows = 0;
  std::byte* tokens = nullptr;
  std::array<Source, kOptions> options{};
  Walk<kWalked> walk;

  template <class Visit>
  void for_each_address(const Visit& visit) {
    visit(logits);
    visit(tokens);
    for (Source& option : options) visit(option.data);
  }
};

/// Elements that are `stride` bytes apart.
struct TokenRow {
  std::byte* data = nullptr;
  std::int64_t stride = 0;
  DType dtype = DType::kFloat32;

  [[nodiscard]] TW_ANYWHERE std::byte* at(std::int64_t index) const {
    return data + index * stride;
  }
};

/// Operands that have a row for each token.
template <int kOperands>
struct TokenRows {
  std::int64_t tokens = 0;
  Walk<kOperands> walk;
  std::array<TokenRow, kOperands> operands{};

  [[nodiscard]] TW_ANYWHERE std::array<TokenRow, kOperands> rows_of(std::int64_t token) const {
    const auto offsets = walk.at(token);
    std::array<TokenRow, kOperands> rows = operands;
    for (int i = 0; i < kOperands; ++i) rows[i].data += offsets[i];
    return rows;
  }

  template <class Visit>
  void for_each_address(const Visit& visit) {
    for (TokenRow& operand : operands) visit(operand.data);
  }
};

struct TopkProblem : TokenRows<3> {
  enum Operand : std::uint8_t { kX, kValues, kIndices };

  int length = 0;
  int k = 0;
};

struct RouteProblem : TokenRows<4> {
  /// All tokens have the same row of kBias.
  enum Operand : std::uint8_t { kLogits, kBias, kWeights, kExperts };

  int experts = 0;
  int top_k = 0;
  int groups = 1;
  int top_groups = 1;
  bool is_sigmoid = false;
  bool has_bias = false;
  /// A group's score is the sum of its best two.
  bool adds_two = false;
  bool renormalizes = true;
  float scale = 1;

  /// The floats that a token needs while it is routed.
  [[nodiscard]] constexpr int room() const { return experts + groups + top_k; }
};

/// A pair is a token and one of its choices. Pairs are numbered token by token, and each gets a
/// sorted row: those of each expert in turn, and then zeros for the skipped ones.
struct SortedRows {
  TokenRow first;
  std::int64_t pitch = 0;
  std::int64_t columns = 0;

  [[nodiscard]] TW_ANYWHERE TokenRow row(std::int64_t place) const {
    return {.data = first.data + place * pitch, .stride = first.stride, .dtype = first.dtype};
  }
};

struct PermuteProblem : TokenRows<4> {
  enum Operand : std::uint8_t { kX, kScales, kExperts, kPlaces };

  std::string_view op;
  int choices = 0;
  int experts = 0;
  SortedRows sorted;
  /// float32, from any floats. There may be no columns.
  SortedRows sorted_scales;
  TokenRow counts;
  /// A row of x is copied as `sorted.columns` units of this many bytes, up to 16.
  int unit_bytes = 1;

  /// The skipped pairs count as one more expert's.
  [[nodiscard]] TW_ANYWHERE int expert_of(const TokenRow& row, int choice) const {
    const std::int64_t expert = read_index(row.at(choice), row.dtype);
    return expert >= 0 && expert < experts ? static_cast<int>(expert) : experts;
  }

  template <class Visit>
  void for_each_address(const Visit& visit) {
    TokenRows::for_each_address(visit);
    for (TokenRow* row : {&sorted.first, &sorted_scales.first, &counts}) visit(row->data);
  }
};

struct CombineProblem : TokenRows<3> {
  enum Operand : std::uint8_t { kPlaces, kWeights, kY };

  int choices = 0;
  SortedRows sorted;
  std::int64_t rows = 0;
  /// The sorted rows and y are of 16-bit floats, in whole packets of 16 bytes.
  bool is_packed = false;

  /// Negative if the choice is skipped.
  [[nodiscard]] TW_ANYWHERE std::int64_t place_of(const TokenRow& places, int choice) const {
    const std::int64_t place = read_index(places.at(choice), places.dtype);
    return place < rows ? place : -1;
  }

  template <class Visit>
  void for_each_address(const Visit& visit) {
    TokenRows::for_each_address(visit);
    visit(sorted.first.data);
  }
};

}  // namespace tilewright
