// topk on a CPU. A thread takes a row, and keeps only the values that beat its k-th so far.

#include <algorithm>
#include <functional>

#include "cpu/runtime/scratch.h"
#include "cpu/tokens/items.h"
#include "numeric/tokens/sampling.h"

namespace tilewright::cpu {

void run(const TopkProblem& problem, const TokenTiling& tiling, std::byte* /*workspace*/) {
  constexpr int kWaiting = 64;
  const int k = problem.k;
  const std::size_t room = std::min(2 * k + kWaiting, problem.length + 1);
  for_each_item(problem.tokens, tiling, [&](std::int64_t token) {
    const auto [x, values, indices] = problem.rows_of(token);
    ScratchVector<scalar::RankKey> kept;
    kept.reserve(room);
    float floor = scalar::kNan;
    for (int i = 0; i < problem.length; ++i) {
      const float value = scalar::read_float(x.at(i), x.dtype);
      if (value <= floor) continue;
      kept.push_back(scalar::rank_key(scalar::canonical(value), i));
      if (kept.size() < room) continue;
      std::ranges::nth_element(kept, kept.begin() + k - 1, std::greater{});
      kept.resize(k);
      floor = scalar::logit_of(kept.back());
    }
    std::ranges::nth_element(kept, kept.begin() + k - 1, std::greater{});
    std::sort(kept.begin(), kept.begin() + k, std::greater{});
    for (int i = 0; i < k; ++i) {
      const int index = scalar::token_of(kept[i]);
      scalar::write_float(values.at(i), x.dtype, scalar::read_float(x.at(index), x.dtype));
      write_element<std::int64_t>(indices.at(i), index);
    }
  });
}

}  // namespace tilewright::cpu
