// What a replayed core does with a segment of a softmax or a norm, once its fibers are summarized.
#pragma once

#include "ascend/replay/fiber_window.h"

namespace tilewright::ascend {

/// It finds the segment in `values`, and the whole fibers' summaries at the start of `summaries`.
class Normalizer {
 public:
  Normalizer(Core& core, const ReduceProblem& problem, const FiberTiles& tiles)
      : core_(core), problem_(problem), tiles_(tiles) {}

  /// Turns `values` into the results.
  void normalize(const FiberWindow& segment);
  /// Leaves each fiber's largest magnitude in `peaks`.
  void find_amaxes(const FiberWindow& segment);
  /// Quantizes by `peaks`, if the problem does.
  void store_elements(const FiberWindow& segment);

 private:
  float by_fiber(const FiberWindow& segment, Role role, std::int64_t fiber, float absent);
  void load_parameters(const FiberWindow& segment);
  void standardize(const FiberWindow& segment, std::int64_t fiber);
  void exponentiate(const FiberWindow& segment, std::int64_t fiber);

  Core& core_;
  const ReduceProblem& problem_;
  const FiberTiles& tiles_;
  ByRole<const Buffer*> parameters_;
  /// The first position of the parameters that are in UB.
  std::int64_t resident_ = -1;
};

}  // namespace tilewright::ascend
