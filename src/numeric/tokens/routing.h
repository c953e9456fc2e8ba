// How a token's experts are chosen. A team of threads takes a token: a GPU's warp, or one thread of
// a CPU. Only integers are combined across the team, so its size changes no bit.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "numeric/tokens/sampling.h"

namespace tilewright::scalar {

/// A Team has `lane` and kLanes, the `max` and `sum` of each lane's uint64, and `sync`.
template <class Team>
class Router {
 public:
  /// `room` has `problem.room()` floats, which the team shares.
  TW_LANES Router(const RouteProblem& problem, std::int64_t token, float* room, const Team& team)
      : problem_(problem), rows_(problem.rows_of(token)), team_(team), ranks_(room) {}

  TW_LANES void route() {
    constexpr int kLoads = 4;  // In flight at once. Those past the end repeat the lane's last.
    RankKey best = 0;
    for (int first = team_.lane; first < problem_.experts; first += kLoads * Team::kLanes) {
      const auto expert = [&](int i) {
        return std::min(first + i * Team::kLanes,
                        first + (problem_.experts - 1 - first) / Team::kLanes * Team::kLanes);
      };
      std::array<float, kLoads> logits{};
      for (int i = 0; i < kLoads; ++i) logits[i] = read(RouteProblem::kLogits, expert(i));
      for (int i = 0; i < kLoads; ++i) {
        ranks_[expert(i)] = logits[i];
        best = larger(best, rank_key(canonical(logits[i]), expert(i)));
      }
    }
    max_ = logit_of(team_.max(best));
    if (is_nan(max_)) {
      for (int choice = team_.lane; choice < problem_.top_k; choice += Team::kLanes)
        write(choice, 0, -1);
      return;
    }
    // Scores that round to the same float still rank as their logits do, unless something is added.
    const bool ranks_scores = problem_.has_bias || problem_.adds_two;
    if (!problem_.is_sigmoid && (ranks_scores || !problem_.renormalizes)) find_total();
    for (int expert = team_.lane; ranks_scores && expert < problem_.experts;
         expert += Team::kLanes) {
      const float bias = problem_.has_bias ? read(RouteProblem::kBias, expert) : 0;
      ranks_[expert] = clean_logit(score_of(ranks_[expert]) + bias);
    }
    if (problem_.groups > 1) keep_best_groups();
    choose();
  }

 private:
  static TW_LANES RankKey larger(RankKey a, RankKey b) { return a > b ? a : b; }

  [[nodiscard]] TW_LANES float read(int operand, int index) const {
    return read_float(rows_[operand].at(index), rows_[operand].dtype);
  }

  TW_LANES void write(int choice, float weight, int expert) const {
    write_element(rows_[RouteProblem::kWeights].at(choice), weight);
    write_element(rows_[RouteProblem::kExperts].at(choice), expert);
  }

  [[nodiscard]] TW_LANES float score_of(float logit) const {
    return problem_.is_sigmoid ? sigmoid(logit)
                               : exp_of_nonpositive(log_ratio(logit, max_, 1)) / total_;
  }

  TW_LANES void find_total() {
    std::uint64_t mass = 0;
    for (int expert = team_.lane; expert < problem_.experts; expert += Team::kLanes)
      mass += mass_of(score_of(ranks_[expert]));
    total_ = static_cast<float>(static_cast<std::int64_t>(team_.sum(mass))) / kFirstMass;
  }

  // Returns the first of the largest values, and leaves NaN in its place. A lane has its own
  // values.
  TW_LANES int take_best(float* values, int count) const {
    RankKey best = 0;
    for (int i = team_.lane; i < count; i += Team::kLanes)
      best = larger(best, is_nan(values[i]) ? 0 : rank_key(values[i], i));
    const int taken = token_of(team_.max(best));
    if (taken % Team::kLanes == team_.lane) values[taken] = kNan;
    return taken;
  }

  TW_LANES void keep_best_groups() const {
    const int size = problem_.experts / problem_.groups;
    float* scores = ranks_ + problem_.experts;
    team_.sync();
    for (int group = team_.lane; group < problem_.groups; group += Team::kLanes) {
      float first = -kInfinity;
      float second = -kInfinity;
      for (int expert = group * size; expert < (group + 1) * size; ++expert) {
        second = at_least(second, at_most(first, ranks_[expert]));
        first = at_least(first, ranks_[expert]);
      }
      scores[group] = problem_.adds_two ? clean_logit(first + second) : first;
    }
    for (int i = 0; i < problem_.top_groups; ++i) take_best(scores, problem_.groups);
    team_.sync();
    for (int expert = team_.lane; expert < problem_.experts; expert += Team::kLanes) {
      if (!is_nan(scores[expert / size])) ranks_[expert] = kNan;
    }
  }

  // A lane keeps its own choices. Their scores take the places of the ranks, which are then spent.
  TW_LANES void choose() const {
    float* chosen = ranks_ + problem_.experts + problem_.groups;
    for (int choice = 0; choice < problem_.top_k; ++choice) {
      const int expert = take_best(ranks_, problem_.experts);
      if (choice % Team::kLanes == team_.lane) chosen[choice] = static_cast<float>(expert);
    }
    for (int choice = team_.lane; choice < problem_.top_k; choice += Team::kLanes)
      ranks_[choice] = score_of(read(RouteProblem::kLogits, static_cast<int>(chosen[choice])));
    team_.sync();
    float sum = problem_.renormalizes ? kLeastSum : 1;
    for (int choice = 0; problem_.renormalizes && choice < problem_.top_k; ++choice)
      sum += ranks_[choice];
    for (int choice = team_.lane; choice < problem_.top_k; choice += Team::kLanes)
      write(choice, ranks_[choice] / sum * problem_.scale, static_cast<int>(chosen[choice]));
    team_.sync();
  }

  // As in DeepSeek's models, it keeps scores that have all underflowed from giving NaN.
  static constexpr float kLeastSum = 1e-20F;

  const RouteProblem& problem_;
  std::array<TokenRow, 4> rows_;
  const Team& team_;
  // What each expert is chosen by, or NaN once it can't be.
  float* ranks_;
  float max_ = 0;
  float total_ = 1;
};

}  // namespace tilewright::scalar
