// Carries out steps on a model's device. One thread uses it at a time.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "model/forward.h"
#include "model/scheduler.h"

namespace tilewright::model {

class Runner {
 public:
  Runner(ModelWeights weights, const ModelOptions& options, const StepShape& largest);

  [[nodiscard]] const Network& network() const { return network_; }
  /// Of all layers.
  [[nodiscard]] std::int64_t page_bytes() const;

  /// The caches keep what they hold.
  void grow_caches(std::int64_t pages);
  /// Returns the old weights.
  ModelWeights swap_weights(ModelWeights weights);

  /// Reads all that the step needs from the sequences.
  void stage(std::span<const Chunk> chunks);
  /// Runs what was staged, if anything, and waits for it.
  void run(int times = 1);

  struct Output {
    Token drawn;
    float drawn_logprob;
    float given_logprob;
    /// Empty unless a request of the step keeps them.
    std::span<const float> logits;
  };
  [[nodiscard]] Output output(std::int64_t index) const;

 private:
  [[nodiscard]] KVCacheSpec cache_spec(std::int64_t pages) const;
  [[nodiscard]] StepShape shape_for(std::span<const Chunk> chunks);
  [[nodiscard]] Context context();
  [[nodiscard]] std::uint64_t fingerprint() const;
  void replay();
  void issue_step();

  Network network_;
  DeviceStream stream_;
  /// The host's copy of the network's block.
  DeviceBuffer staged_;
  StepLayout step_{StepShape{}};
  bool only_decodes_ = false;
  std::vector<float> logits_;

  /// All calls share the last. The others serve graphs that were bound before it was needed.
  std::vector<DeviceBuffer> workspaces_;
  std::map<StepShape, DeviceGraph> graphs_;
  /// A CPU's graphs are planned for this many.
  int graphs_threads_ = 0;
};

}  // namespace tilewright::model
