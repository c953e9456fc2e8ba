// Carries out a call from Python: runs it or, if `out` is a request, plans or replays it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "invocation.h"
#include "signature.h"
#include "tilewright/ascend.h"

namespace tilewright::python {

/// Passed as `out`, it makes an operator return its plan and its results' Specs in place of
/// running.
struct PlanRequest {
  /// By default, the device of the first argument.
  std::optional<std::string> target;
  nb::object out;
  /// For an Ascend chip.
  bool for_triton = false;
  Plan::Fields pins{};
};

/// Passed as `out`, it makes an operator replay an Ascend plan, and takes the report.
struct ReplayRequest {
  std::string target;
  /// By default, the planner's.
  std::optional<Plan> plan;
  ReplayReport report{};
};

/// For the benchmark: calls run, and are planned, with this technique the other way round.
inline bool Techniques::* flipped_technique = nullptr;

using Prepare = std::function<std::unique_ptr<Call>()>;

nb::object execute_signed(Invocation& in, const Prepare& prepare, nb::handle out,
                          Signature& signature);

/// Returns the one result, a tuple of several, or the plan. `arguments` are all that `prepare`
/// uses.
template <class Function, class... Arguments>
nb::object execute(Invocation& in, const Function& prepare, nb::handle out,
                   const Arguments&... arguments) {
  Signature signature;
  signature.add(reinterpret_cast<std::uintptr_t>(in.op().data()));
  (signature.add(arguments), ...);
  return execute_signed(in, std::cref(prepare), out, signature);
}

}  // namespace tilewright::python
