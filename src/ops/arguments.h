// The checks that all operators share, and the wording of their errors.
#pragma once

#include <array>
#include <bitset>
#include <span>
#include <string_view>
#include <vector>

#include "core/rows.h"
#include "tilewright/tensor.h"

namespace tilewright {

inline constexpr std::array kFloatDTypes = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};
inline constexpr std::array kCodeDTypes = {DType::kInt8, DType::kFloat8E4M3};
inline constexpr std::array kIndexDTypes = {DType::kInt32, DType::kInt64};
/// What a matrix product accumulates in.
inline constexpr std::array kAccumulatorDTypes = {DType::kInt32, DType::kFloat32, DType::kFloat16,
                                                  DType::kBFloat16};

/// Problems hold all their operands alike. Only outputs are written to, and they came as
/// MutableTensors.
inline std::byte* writable_data(const Tensor& tensor) {
  return const_cast<std::byte*>(tensor.data());  // NOLINT(*-const-cast)
}

/// Checks counts that are in host memory against the rows there are.
void check_group_sizes(std::string_view op, const RowGroups& groups, std::int64_t rows);

/// One call's tensors, under the names that the user knows them by.
class Arguments {
 public:
  explicit Arguments(std::string_view op) : op_(op) { inputs_.reserve(kTypicalInputs); }

  [[nodiscard]] std::string_view op() const { return op_; }

  /// Throws ArgumentError: "<op>: <argument> must <expected>, got <actual>".
  [[noreturn]] void fail(std::string_view argument, std::string_view expected,
                         std::string_view actual) const;

  void check_dtype(std::string_view argument, DType dtype, std::span<const DType> allowed) const;

  /// Checks that a tensor which the call needs, such as a result, could be addressed.
  void check_size(std::string_view name, const Spec& spec) const;

  /// Checks an input's dtype and remembers it. The first input decides the device.
  void add(std::string_view name, const Tensor& tensor, std::span<const DType> allowed);

  /// Lets an output be the very view that the input added last is.
  void allow_in_place() { inputs_.back().in_place = true; }

  /// Says that the call writes to the input added last, which then may overlap no other.
  void mark_written() { inputs_.back().is_written = true; }

  /// Excepts one output, by its position, from `allow_in_place`.
  void keep_apart(std::size_t output) { kept_apart_.set(output); }

  /// Adds `group_sizes`.
  RowGroups add_groups(const Tensor& sizes);

  [[nodiscard]] Device device() const { return inputs_.front().tensor.device(); }

  /// Checks the outputs' shapes and dtypes.
  void check_results(std::span<const std::string_view> names, std::span<const Spec> results,
                     std::span<const MutableTensor> outputs) const;

  /// Checks what only a run needs: one device, real memory, and outputs that overlap nothing.
  void check_memory(std::span<const std::string_view> names,
                    std::span<const MutableTensor> outputs) const;

 private:
  static constexpr int kTypicalInputs = 6;
  static constexpr int kMaxOutputs = 3;

  struct Input {
    std::string_view name;
    Tensor tensor;
    bool in_place = false;
    bool is_written = false;
  };

  void check_addressable(std::string_view name, const Tensor& tensor) const;

  std::string_view op_;
  std::vector<Input> inputs_;
  std::bitset<kMaxOutputs> kept_apart_;
};

}  // namespace tilewright
