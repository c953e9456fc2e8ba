#include "ascend/replay/machine.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "ascend/families.h"
#include "core/float_mode.h"
#include "tilewright/error.h"

namespace tilewright {
namespace ascend {
namespace {

// Kernels trust a plan's account of the problem.
void check_same_problem(const Plan& plan, const Plan& own) {
  if (plan.op != own.op)
    throw ArgumentError(fmt::format("{}: the plan is for {}", own.op, plan.op));
  with_tiling(own, [&](auto tiling) {
    for (const Field& field : tiling.fields()) {
      const std::optional<std::int64_t> given = find_field(plan, field.name);
      if (field.kind == Field::Kind::kGiven && given != *field.value) {
        throw ArgumentError(fmt::format("{}: the plan is for another call, as this one has {} = {}",
                                        own.op, field.name, *field.value));
      }
    }
  });
}

}  // namespace

Machine::Machine(Platform platform, const Plan& plan, std::span<const MutableTensor> outputs)
    : platform_(std::move(platform)), plan_(plan), outputs_(outputs), memory_(outputs) {}

void Machine::launch(const Plan& plan, int cores, std::int64_t workspace) {
  if (plan.cores > cores) {
    throw ReplayError(
        fmt::format("the plan takes {} cores, but {} has {}", plan.cores, platform_.name, cores));
  }
  note_peaks();
  report_.core_bytes.resize(cores);
  core_.emplace(plan, platform_, memory_, report_);
  memory_.reserve_workspace(std::min(plan.workspace, workspace));
}

Core& Machine::start(int id) {
  Core& core = core_.value();  // NOLINT(*-optional-access): kernels launch before they run.
  core.become(id);
  return core;
}

void Machine::note_peaks() {
  if (!core_) return;
  Plan::Fields& peaks = report_.buffer_peaks;
  for (const Buffer& buffer : core_->buffers()) {
    const std::string& name = buffer.allocation().name;
    auto peak = std::ranges::find(peaks, name, &Plan::Fields::value_type::first);
    if (peak == peaks.end()) peak = peaks.emplace(peak, name, 0);
    peak->second = std::max(peak->second, buffer.peak());
  }
}

ReplayReport Machine::replay(const Call& call) {
  const DefaultFloatEnvironment environment;
  call.do_replay(outputs_, *this);
  memory_.check_all_written();
  note_peaks();
  const auto sum = [](const std::vector<std::int64_t>& values) {
    return static_cast<double>(std::reduce(values.begin(), values.end()));
  };
  if (!report_.bursts.empty()) report_.mean_burst /= sum(report_.bursts);
  if (const double total = sum(report_.core_bytes); total > 0) {
    report_.balance = total / static_cast<double>(std::ssize(report_.core_bytes) *
                                                  std::ranges::max(report_.core_bytes));
  }
  return report_;
}

}  // namespace ascend

ReplayReport replay(const Call& call, std::span<const MutableTensor> outputs, const Plan& plan) {
  Platform platform = ascend::platform_for(plan);
  ascend::check_same_problem(plan, call.plan(platform, outputs));
  ascend::check_ranges(plan);
  // A plan takes no outputs to mean contiguous ones.
  if (outputs.empty())
    throw ArgumentError(fmt::format("{}: out must hold the results' tensors, got none", plan.op));
  try {
    return ascend::Machine(std::move(platform), plan, outputs).replay(call);
  } catch (const ReplayError& error) {
    throw ReplayError(fmt::format("{} on {}: {}", plan.op, plan.target, error.what()));
  }
}

}  // namespace tilewright
