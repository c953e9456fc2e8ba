// The rules that only one family's tilings have.
#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>
#include <vector>

#include "ascend/families.h"
#include "tilewright/ascend.h"

namespace tilewright::ascend {

struct Verdict {
  const Plan& plan;
  Platform platform;
  std::vector<Violation> violations{};

  template <class... Values>
  void require(bool holds, std::string_view rule, fmt::format_string<Values...> message,
               Values&&... values) {
    if (holds) return;
    violations.push_back({.rule = std::string(rule),
                          .message = fmt::format(message, std::forward<Values>(values)...)});
  }

  void require_at_most(std::string_view rule, std::string_view what, std::int64_t value,
                       std::int64_t most) {
    require(value <= most, rule, "{} is {}, over the limit of {}", what, value, most);
  }

  void require_multiple(std::string_view rule, std::string_view what, std::int64_t value,
                        std::int64_t step) {
    require(value % step == 0, rule, "{} is {}, which is not a multiple of {}", what, value, step);
  }
};

/// Each takes a tiling whose derived fields are right.
void check_rules(const RowTiles& tiles, Verdict& verdict);
void check_rules(const FiberTiles& tiles, Verdict& verdict);
void check_rules(const CopyTiles& tiles, Verdict& verdict);
void check_rules(const ElementTiles& tiles, Verdict& verdict);
void check_rules(const CubeTiles& tiles, Verdict& verdict);

}  // namespace tilewright::ascend
