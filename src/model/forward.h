// The operators of one step, in order.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "model/step.h"
#include "tilewright/attention.h"
#include "tilewright/model.h"

namespace tilewright::model {

/// The activations. Each gets its memory at its first use, for the largest step, and then stays
/// put.
class Rooms {
 public:
  enum Room : std::uint8_t {
    kUpdate,
    kResidual,
    kKeptUpdate,
    kKeptResidual,
    kNormed,
    kCodes,
    kScales,
    kQkv,
    kQueries,
    kAttended,
    kGateUp,
    kGated,
    kReordered,
    kRouterLogits,
    kRouteWeights,
    kRouteExperts,
    kOwnIndices,
    kExpertResults,
    kLogits
  };

  Rooms(Device device, const StepShape& largest) : device_(device), largest_(largest) {}

  MutableTensor view(Room room, std::int64_t rows, std::int64_t columns, DType dtype);

 private:
  Device device_;
  StepShape largest_;
  /// By the room, and the bytes of a row.
  std::map<std::pair<Room, std::int64_t>, DeviceBuffer> buffers_;
};

/// All of a model that is on its device.
struct Network {
  ModelWeights weights;
  ModelOptions options;
  /// float32 [max_context, rotary_dim], and a row of zeros.
  DeviceBuffer table;
  DeviceBuffer zeros;
  /// What StepLayout describes.
  DeviceBuffer block;
  Rooms rooms;
  /// For a rank: a float32 1, each expert's int32 place among its own or else -1, and the int32
  /// numbers of a step's choices of experts, from 0 on.
  DeviceBuffer one{0, Device::cpu()};
  DeviceBuffer own_experts = one;
  DeviceBuffer places = one;
  std::vector<KVCache> caches{};

  [[nodiscard]] std::int64_t vocabulary() const {
    return options.ranks ? options.ranks->vocabulary.back() : weights.embedding.shape()[0];
  }
  [[nodiscard]] std::int64_t hidden() const { return weights.embedding.shape()[1]; }
  [[nodiscard]] MutableTensor logits(std::int64_t rows) {
    return rooms.view(Rooms::kLogits, rows, vocabulary(), DType::kFloat32);
  }
};

/// Runs a call, or binds it for later. Ranks only exchange their parts in calls that are run.
using Issue = std::function<void(const std::unique_ptr<Call>& call,
                                 std::initializer_list<MutableTensor> outputs)>;

/// From a step's tokens to the caches, and to its outputs' logits.
void forward(Network& network, const StepLayout& step, const Issue& issue);

/// From those logits, which it overwrites, to the step's results.
void choose_tokens(Network& network, const StepLayout& step, const Issue& issue);

/// What a linear's input is quantized to, if anything.
std::optional<DType> codes_for(const Linear& linear);

/// The columns of a projection's result.
std::int64_t width_of(const Projection& projection);

}  // namespace tilewright::model
