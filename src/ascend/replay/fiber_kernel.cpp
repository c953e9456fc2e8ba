// Replays the passes of reductions, softmax and the norms, and finds their fibers' summaries.

#include <cstring>

#include "ascend/families.h"
#include "ascend/replay/fiber_window.h"
#include "ascend/replay/machine.h"
#include "ascend/replay/normalizer.h"
#include "ascend/replay/summaries.h"
#include "ascend/replay/values.h"

namespace tilewright::ascend {
namespace {

template <class Summary>
class FiberKernel {
 public:
  FiberKernel(Machine& machine, Core& core, const ReduceProblem& problem, const FiberTiles& tiles)
      : machine_(machine), core_(core), problem_(problem), tiles_(tiles) {}

  // The first pass, and the only one unless a fiber has several groups or is read again.
  void summarize_group(std::int64_t tile) {
    const std::int64_t fiber_tile = tile / tiles_.groups;
    const FiberWindow head = window(fiber_tile, 0);
    SummaryStack<Summary> stack(core_["summaries"], tiles_, head.fibers());
    for_each_window(tile, [&](const FiberWindow& segment) {
      load(segment);
      summarize(segment, stack);
    });
    stack.finish();
    if (tiles_.groups > 1) {
      core_.store(core_["summaries"], slot(fiber_tile, tile % tiles_.groups));
    } else {
      finish(fiber_tile);
    }
  }

  void merge_groups(std::int64_t fiber_tile) {
    SummaryStack<Summary> stack(core_["summaries"], tiles_, window(fiber_tile, 0).fibers());
    for (std::int64_t group = 0; group < tiles_.groups; ++group) {
      Transfer transfer = slot(fiber_tile, group);
      transfer.offset = stack.top();
      core_.load(core_["summaries"], transfer);
      stack.push();
    }
    stack.finish();
    finish(fiber_tile);
  }

  void raise_amaxes(std::int64_t tile) {
    read_again(tile, [&](const FiberWindow& segment) {
      normalizer_.find_amaxes(segment);
      core_.store(core_["peaks"], amaxes_slot(tile / tiles_.groups), Store::kMaxWords);
    });
  }

  void write_elements(std::int64_t tile) {
    if (tiles_.quantizes != 0) core_.load(core_["peaks"].next(), amaxes_slot(tile / tiles_.groups));
    read_again(tile, [&](const FiberWindow& segment) { normalizer_.store_elements(segment); });
  }

 private:
  static constexpr bool kIsExtreme = std::is_same_v<Summary, Winner>;
  static constexpr bool kIsFloat = !kIsExtreme && !std::is_same_v<Summary, scalar::IntegerSum>;
  static constexpr bool kExponentiates = std::is_same_v<Summary, scalar::Exponentials>;

  [[nodiscard]] FiberWindow window(std::int64_t fiber_tile, std::int64_t segment) const {
    return {problem_, tiles_, fiber_tile, segment};
  }

  template <class Visit>
  void for_each_window(std::int64_t tile, const Visit& visit) {
    const std::int64_t first = tile % tiles_.groups * tiles_.segments_per_group;
    const std::int64_t end = std::min(first + tiles_.segments_per_group, tiles_.segments);
    for (std::int64_t segment = first; segment < end; ++segment)
      visit(window(tile / tiles_.groups, segment));
  }

  [[nodiscard]] Transfer slot(std::int64_t fiber_tile, std::int64_t index,
                              std::int64_t each = sizeof(Summary)) const {
    const std::int64_t bytes = window(fiber_tile, 0).fibers() * each;
    const std::int64_t offset =
        times({fiber_tile * tiles_.slots_per_tile() + index, tiles_.slot_bytes()});
    return {.address = machine_.workspace(offset, bytes), .bytes = bytes};
  }
  [[nodiscard]] Transfer whole_slot(std::int64_t fiber_tile) const {
    return slot(fiber_tile, tiles_.groups > 1 ? tiles_.groups : 0);
  }
  [[nodiscard]] Transfer amaxes_slot(std::int64_t fiber_tile) const {
    return slot(fiber_tile, tiles_.slots_per_tile() - 1, 4);
  }

  // Loads x, and leaves floats in `values`. With a residual, those are the rounded total.
  void load(const FiberWindow& segment) {
    const Buffer& x = segment.load(core_, Role::kX, "x", segment.fibers());
    if constexpr (kIsFloat) {
      const DType dtype = problem_.dtype(Role::kX);
      const bool adds = tiles_.residual != 0;
      const Buffer* residual =
          adds ? &segment.load(core_, Role::kResidual, "residual", segment.fibers()) : nullptr;
      Buffer* total = adds ? &core_["total"].next() : nullptr;
      Buffer& values = core_["values"].next();
      segment.for_each_element([&](std::int64_t fiber, std::int64_t position) {
        float value = widen(segment.element(x, Role::kX, fiber, position), dtype);
        if (adds) {
          std::byte* sum =
              total->write(segment.offset(size_of(dtype), fiber, position), size_of(dtype));
          narrow(sum, dtype,
                 value + widen(segment.element(*residual, Role::kX, fiber, position), dtype));
          value = widen(sum, dtype);
        }
        values.put(0, value, segment.value_offset(fiber, position));
      });
    }
  }

  void summarize(const FiberWindow& segment, SummaryStack<Summary>& stack) {
    if constexpr (kIsFloat) {
      const Buffer& values = core_["values"];
      for (std::int64_t first = 0; first < segment.length(); first += kChunkLength) {
        const std::int64_t count = std::min<std::int64_t>(kChunkLength, segment.length() - first);
        for (std::int64_t fiber = 0; fiber < segment.fibers(); ++fiber) {
          stack.put(fiber,
                    summarize_chunk<Summary>(
                        problem_.statistic, core_["reduce_scratch"], count, [&](std::int64_t i) {
                          return values.get<float>(0, segment.value_offset(fiber, first + i));
                        }));
        }
        stack.push();
      }
    } else {
      const Buffer& x = core_["x"];
      const DType dtype = problem_.dtype(Role::kX);
      for (std::int64_t fiber = 0; fiber < segment.fibers(); ++fiber) {
        Summary summary;
        for (std::int64_t position = 0; position < segment.length(); ++position) {
          const std::byte* own = segment.element(x, Role::kX, fiber, position);
          Summary one;
          if constexpr (kIsExtreme) {
            one.candidate = {.key = key_of(own, dtype, problem_.smallest),
                             .index = segment.first() + position};
            std::memcpy(&one.bits, own, size_of(dtype));
          } else {
            one.sum = widen_integer(own, dtype);
          }
          summary = merge(summary, one);
        }
        stack.put(fiber, summary);
      }
      stack.push();
    }
  }

  // Goes on from the whole fibers' summaries, which are at the start of their buffer.
  void finish(std::int64_t fiber_tile) {
    const FiberWindow head = window(fiber_tile, 0);
    if (!problem_.normalizes) {
      write_results(head);
    } else if (!tiles_.has_two_passes()) {
      normalizer_.normalize(head);
      if (tiles_.quantizes != 0) normalizer_.find_amaxes(head);
      normalizer_.store_elements(head);
    } else {
      core_.store(core_["summaries"], whole_slot(fiber_tile));
      if (tiles_.quantizes == 0) return;
      core_["peaks"].next_zeroed(4 * head.fibers());
      core_.store(core_["peaks"], amaxes_slot(fiber_tile));
    }
  }

  void write_results(const FiberWindow& head) {
    core_["results"].next();
    for (std::int64_t fiber = 0; fiber < head.fibers(); ++fiber) {
      const auto summary = core_["summaries"].template get<Summary>(fiber);
      if constexpr (kIsExtreme) {
        if (problem_.has(Role::kIndex))
          write_element(head.result(core_, Role::kIndex, fiber), summary.candidate.index);
        if (problem_.has(Role::kY))
          std::memcpy(head.result(core_, Role::kY, fiber), &summary.bits, problem_.bytes(Role::kY));
      } else if constexpr (!kExponentiates) {
        scalar::write_result(
            problem_, [&](Role role) { return head.result(core_, role, fiber); }, summary);
      }
    }
    for (const Role role : {Role::kY, Role::kIndex, Role::kMean}) head.store_results(core_, role);
  }

  template <class Then>
  void read_again(std::int64_t tile, const Then& then) {
    if (tiles_.given_statistics == 0)
      core_.load(core_["summaries"].next(), whole_slot(tile / tiles_.groups));
    for_each_window(tile, [&](const FiberWindow& segment) {
      load(segment);
      normalizer_.normalize(segment);
      then(segment);
    });
  }

  Machine& machine_;
  Core& core_;
  const ReduceProblem& problem_;
  const FiberTiles& tiles_;
  Normalizer normalizer_{core_, problem_, tiles_};
};

template <class Summary>
void run_passes(const ReduceProblem& problem, const FiberTiles& tiles, Machine& machine) {
  using Kernel = FiberKernel<Summary>;
  const auto pass = [&](const Split& split, auto step) {
    machine.run(split, Schedule::Dealing::kInRuns, step, problem, tiles);
  };
  if (tiles.given_statistics == 0) {
    pass(tiles.split, &Kernel::summarize_group);
    if (tiles.groups > 1 && tiles.split.cores > 0)
      pass(Split::even(tiles.fiber_tiles, tiles.split.cores), &Kernel::merge_groups);
    if (!tiles.has_two_passes()) return;
    if (tiles.quantizes != 0) pass(tiles.split, &Kernel::raise_amaxes);
  }
  pass(tiles.split, &Kernel::write_elements);
}

}  // namespace

void run(const ReduceProblem& problem, const Plan& plan, Machine& machine) {
  const auto tiles = tiling_to_run<FiberTiles>(plan, machine.platform());
  machine.launch(plan, machine.platform().cores, tiles.workspace());
  scalar::with_summary_type(problem.statistic, [&]<class Summary>(Summary /*empty*/) {
    constexpr bool kIsExtreme = std::is_same_v<Summary, scalar::Candidate>;
    run_passes<std::conditional_t<kIsExtreme, Winner, Summary>>(problem, tiles, machine);
  });
}

}  // namespace tilewright::ascend
