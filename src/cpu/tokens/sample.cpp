// Sampling on a CPU. A thread takes a row, and sorts only the tokens that could be kept.

#include <algorithm>
#include <functional>

#include "cpu/backend.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/staging.h"
#include "cpu/runtime/thread_pool.h"
#include "cpu/simd/row_kernels.h"
#include "numeric/tokens/sampling.h"
#include "plan/hardware.h"
#include "plan/tokens/tiling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/tokens/sample.cpp"
#include <hwy/foreach_target.h>  // Must come before highway.h.
#include <hwy/highway.h>

#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

#include "numeric/tokens/formulas-inl.h"

namespace {

// Returns the first token that has the largest logit.
int clean_logits(float* logits, int count) {
  Float largest = splat(-kInfinity);
  for (int i = 0; i < count; i += kLanes) {
    const Float logit = clean_logit(hn::Load(kFloats, logits + i));
    hn::Store(logit, kFloats, logits + i);
    largest = hn::Max(largest, logit);
  }
  largest = hn::MaxOfLanes(kFloats, largest);
  for (int i = 0;; i += kLanes) {
    const std::intptr_t lane =
        hn::FindFirstTrue(kFloats, equal(hn::Load(kFloats, logits + i), largest));
    if (lane >= 0) return i + static_cast<int>(lane);
  }
}

void find_ratios(const float* logits, int count, float max, float inverse_temperature,
                 float* ratios) {
  for (int i = 0; i < count; i += kLanes) {
    hn::Store(exp_of_nonpositive(
                  log_ratio(hn::Load(kFloats, logits + i), splat(max), splat(inverse_temperature))),
              kFloats, ratios + i);
  }
}

}  // namespace
}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tilewright::cpu {

HWY_EXPORT(clean_logits);
HWY_EXPORT(find_ratios);

namespace {

class Sampler {
 public:
  explicit Sampler(const SampleProblem& problem)
      : problem_(problem),
        count_(problem.vocabulary),
        logits_(logit_room_.reserve(count_)),
        ratios_(ratio_room_.reserve(count_)) {}

  int draw(const scalar::SampledRow& row) {
    load(row.logits);
    const int first = HWY_DYNAMIC_DISPATCH(clean_logits)(logits_, count_);
    if (row.is_greedy()) return first;
    HWY_DYNAMIC_DISPATCH(find_ratios)(logits_, count_, logits_[first], row.inverse_temperature,
                                      ratios_);
    if (row.top_k == 0 && row.top_p == 1) return draw_among(row, count_, std::identity{});

    rank(row, logits_[first]);
    const auto token_at = [&](int i) { return scalar::token_of(kept_[i]); };
    if (row.top_p < 1) {
      const std::uint64_t total =
          row.top_k > 0 ? total_of(row.top_k, token_at, 0) : total_of(count_, std::identity{}, 0);
      int needed = 0;
      for (std::uint64_t mass = 0; mass < row.nucleus_of(total); ++needed)
        mass += mass_of(token_at(needed), 0);
      kept_.resize(needed);
    }
    std::ranges::sort(kept_, {}, scalar::token_of);
    return draw_among(row, static_cast<int>(kept_.size()), token_at);
  }

 private:
  void load(const std::byte* row) {
    const int size = size_of(problem_.dtype);
    if (problem_.stride != size) {
      copy_strided(ratio_room_.bytes(), size, row, problem_.stride, size, count_);
      row = ratio_room_.bytes();
    }
    row_kernels(problem_.dtype, DType::kFloat32).load(row, nullptr, count_, logits_);
    std::fill(logits_ + count_, logits_ + round_up(count_, kCpuStep), -scalar::kInfinity);
  }

  // Leaves the first `top_k` tokens in order, or else all that top-p might keep.
  void rank(const scalar::SampledRow& row, float max) {
    const float floor = row.top_k > 0 ? -scalar::kInfinity : row.nucleus_floor(count_);
    kept_.clear();
    kept_.reserve(count_);
    for (int token = 0; token < count_; ++token) {
      if (scalar::log_ratio(logits_[token], max, row.inverse_temperature) >= floor)
        kept_.push_back(scalar::rank_key(logits_[token], token));
    }
    if (row.top_k == 0) {
      std::ranges::sort(kept_, std::greater{});
    } else {
      std::ranges::partial_sort(kept_, kept_.begin() + row.top_k, std::greater{});
      kept_.resize(row.top_k);
    }
  }

  [[nodiscard]] std::uint64_t mass_of(int token, float min_p) const {
    return ratios_[token] >= min_p ? scalar::mass_of(ratios_[token]) : 0;
  }

  template <class TokenAt>
  [[nodiscard]] std::uint64_t total_of(int count, const TokenAt& token_at, float min_p) const {
    std::uint64_t total = 0;
    for (int i = 0; i < count; ++i) total += mass_of(token_at(i), min_p);
    return total;
  }

  template <class TokenAt>
  [[nodiscard]] int draw_among(const scalar::SampledRow& row, int count,
                               const TokenAt& token_at) const {
    const std::uint64_t drawn = row.drawn_mass(total_of(count, token_at, row.min_p));
    std::uint64_t mass = 0;
    for (int i = 0;; ++i) {
      mass += mass_of(token_at(i), row.min_p);
      if (mass > drawn) return token_at(i);
    }
  }

  const SampleProblem& problem_;
  int count_;
  Buffer logit_room_;
  Buffer ratio_room_;
  float* logits_;
  float* ratios_;
  ScratchVector<scalar::RankKey> kept_;
};

}  // namespace

void run(const SampleProblem& problem, const TokenTiling& tiling, std::byte* /*workspace*/) {
  run_tiles(problem.rows, tiling.cores, [&](TileQueue& queue) {
    Sampler sampler(problem);
    queue.drain([&](std::int64_t index) {
      const scalar::SampledRow row(problem, index);
      write_element<std::int64_t>(row.token, sampler.draw(row));
    });
  });
}

}  // namespace tilewright::cpu
#endif
