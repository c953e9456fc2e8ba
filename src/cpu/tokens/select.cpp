// index_select on a CPU.

#include <cstring>

#include "cpu/tokens/items.h"

namespace tilewright::cpu {

void run(const SelectProblem& problem, const TokenTiling& tiling, std::byte* /*workspace*/) {
  for_each_item(problem.runs, tiling, [&](std::int64_t number) {
    const auto [source, target] = problem.run(problem.walk.at(number));
    if (source == nullptr) {
      std::memset(target, 0, problem.run_bytes);
    } else {
      std::memcpy(target, source, problem.run_bytes);
    }
  });
}

}  // namespace tilewright::cpu
