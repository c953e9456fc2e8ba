// Replays reductions, softmax and the norms.

#include <cstring>

#include "ascend/families.h"
#include "ascend/fiber_window.h"
#include "ascend/machine.h"
#include "ascend/summaries.h"
#include "ascend/values.h"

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

  void raise_peaks(std::int64_t tile) {
    read_again(tile, [&](const FiberWindow& segment) {
      find_peaks(segment);
      core_.store(core_["peaks"], peaks_slot(tile / tiles_.groups), Store::kMaxWords);
    });
  }

  void write_elements(std::int64_t tile) {
    if (tiles_.quantizes != 0) core_.load(core_["peaks"].next(), peaks_slot(tile / tiles_.groups));
    read_again(tile, [&](const FiberWindow& segment) { store_elements(segment); });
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
  [[nodiscard]] Transfer peaks_slot(std::int64_t fiber_tile) const {
    return slot(fiber_tile, tiles_.slots_per_tile() - 1, 4);
  }

  Buffer& load(const FiberWindow& segment, Role role, std::string_view name, std::int64_t fibers) {
    Buffer& buffer = core_[name].next();
    segment.for_each_copy(role, fibers, [&](const Lines& lines) { core_.load(buffer, lines); });
    return buffer;
  }

  void store(const FiberWindow& segment, Role role, const Buffer& buffer) {
    segment.for_each_copy(role, segment.fibers(),
                          [&](const Lines& lines) { core_.store(buffer, lines); });
  }

  [[nodiscard]] const std::byte* element(const Buffer& buffer, const FiberWindow& segment,
                                         Role role, std::int64_t fiber,
                                         std::int64_t position) const {
    const int bytes = problem_.bytes(role);
    return buffer.read(segment.offset(bytes, fiber, position), bytes);
  }

  // Loads x, and leaves floats in `values`. With a residual, those are the rounded total.
  void load(const FiberWindow& segment) {
    const Buffer& x = load(segment, Role::kX, "x", segment.fibers());
    if constexpr (kIsFloat) {
      const DType dtype = problem_.dtype(Role::kX);
      const bool adds = tiles_.residual != 0;
      const Buffer* residual =
          adds ? &load(segment, Role::kResidual, "residual", segment.fibers()) : nullptr;
      Buffer* total = adds ? &core_["total"].next() : nullptr;
      Buffer& values = core_["values"].next();
      segment.for_each_element([&](std::int64_t fiber, std::int64_t position) {
        float value = widen(element(x, segment, Role::kX, fiber, position), dtype);
        if (adds) {
          std::byte* sum =
              total->write(segment.offset(size_of(dtype), fiber, position), size_of(dtype));
          narrow(sum, dtype,
                 value + widen(element(*residual, segment, Role::kX, fiber, position), dtype));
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
          const std::byte* own = element(x, segment, Role::kX, fiber, position);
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
      normalize(head);
      if (tiles_.quantizes != 0) find_peaks(head);
      store_elements(head);
    } else {
      core_.store(core_["summaries"], whole_slot(fiber_tile));
      if (tiles_.quantizes == 0) return;
      std::fill_n(core_["peaks"].next().write_vector(0, 4 * head.fibers()), 4 * head.fibers(),
                  std::byte{});
      core_.store(core_["peaks"], peaks_slot(fiber_tile));
    }
  }

  // `results` has two lists: y or the scale, and whatever else there is for each fiber.
  [[nodiscard]] std::int64_t result_list(Role role) const {
    return role == Role::kY || role == Role::kScale ? 0 : in_blocks(8 * tiles_.fibers_per_tile);
  }

  std::byte* result(Role role, std::int64_t fiber) {
    const int bytes = problem_.bytes(role);
    return core_["results"].write(result_list(role) + fiber * bytes, bytes);
  }

  void store_results(const FiberWindow& head, Role role) {
    if (!problem_.has(role)) return;
    core_.store_elements(core_["results"], {.count = head.fibers(),
                                            .bytes = problem_.bytes(role),
                                            .offset = result_list(role),
                                            .address = [&](std::int64_t fiber) {
                                              return head.address(role, fiber);
                                            }});
  }

  [[nodiscard]] Summary whole(std::int64_t fiber) {
    return core_["summaries"].template get<Summary>(fiber);
  }

  void write_results(const FiberWindow& head) {
    core_["results"].next();
    for (std::int64_t fiber = 0; fiber < head.fibers(); ++fiber) {
      const Summary summary = whole(fiber);
      if constexpr (kIsExtreme) {
        if (problem_.has(Role::kIndex))
          write_element(result(Role::kIndex, fiber), summary.candidate.index);
        if (problem_.has(Role::kY))
          std::memcpy(result(Role::kY, fiber), &summary.bits, problem_.bytes(Role::kY));
      } else if constexpr (!kExponentiates) {
        scalar::write_result(problem_, [&](Role role) { return result(role, fiber); }, summary);
      }
    }
    for (const Role role : {Role::kY, Role::kIndex, Role::kMean}) store_results(head, role);
  }

  template <class Then>
  void read_again(std::int64_t tile, const Then& then) {
    if (tiles_.given_statistics == 0)
      core_.load(core_["summaries"].next(), whole_slot(tile / tiles_.groups));
    for_each_window(tile, [&](const FiberWindow& segment) {
      load(segment);
      normalize(segment);
      then(segment);
    });
  }

  float by_fiber(const FiberWindow& segment, Role role, std::int64_t fiber, float absent) {
    if (!problem_.parameters_by_fiber || !problem_.has(role)) return absent;
    return widen(core_.read_scalar(segment.address(role, fiber), problem_.bytes(role)),
                 problem_.dtype(role));
  }

  // Turns `values` into the results.
  void normalize(const FiberWindow& segment) {
    if constexpr (kExponentiates) {
      for (std::int64_t fiber = 0; fiber < segment.fibers(); ++fiber) exponentiate(segment, fiber);
    } else if constexpr (kIsFloat) {
      if (segment.first() != resident_) load_parameters(segment);
      if (problem_.statistic == Statistic::kSquares) core_["results"].next();
      for (std::int64_t fiber = 0; fiber < segment.fibers(); ++fiber) standardize(segment, fiber);
    }
  }

  void load_parameters(const FiberWindow& segment) {
    resident_ = segment.first();
    const auto load_if = [&](std::int64_t present, Role role, std::string_view name) {
      if (present != 0) parameters_[role] = &load(segment, role, name, 1);
    };
    load_if(tiles_.weight, Role::kWeight, "weight");
    load_if(tiles_.bias, Role::kBias, "bias");
    load_if(tiles_.smooth_scale, Role::kSmoothScale, "smooth_scale");
  }

  void standardize(const FiberWindow& segment, std::int64_t fiber) {
    scalar::Standard standard;
    if (tiles_.given_statistics == 0) {
      standard = scalar::standard_of(problem_, whole(fiber));
    } else {
      standard.centre = by_fiber(segment, Role::kMean, fiber, 0);
      standard.scale =
          scalar::inverse_deviation(by_fiber(segment, Role::kVariance, fiber, 1), problem_.epsilon);
    }
    if (problem_.has(Role::kRstd))
      narrow(result(Role::kRstd, fiber), DType::kFloat32, standard.scale);
    const float weight = by_fiber(segment, Role::kWeight, fiber, 1);
    const float bias = by_fiber(segment, Role::kBias, fiber, -0.0F);
    Buffer& values = core_["values"];
    for (std::int64_t position = 0; position < segment.length(); ++position) {
      const auto by_position = [&](Role role, float absent) {
        if (parameters_[role] == nullptr) return absent;
        return widen(element(*parameters_[role], segment, role, 0, position), problem_.dtype(role));
      };
      const std::int64_t at = segment.value_offset(fiber, position);
      const float value =
          scalar::standardize(values.get<float>(0, at), standard.centre, standard.scale) *
              by_position(Role::kWeight, weight) +
          by_position(Role::kBias, bias);
      values.put(0, value * by_position(Role::kSmoothScale, 1), at);
    }
  }

  void exponentiate(const FiberWindow& segment, std::int64_t fiber) {
    const scalar::Exponentials all = whole(fiber);
    Buffer& values = core_["values"];
    for (std::int64_t first = 0; first < segment.length(); first += kChunkLength) {
      const std::int64_t count = std::min<std::int64_t>(kChunkLength, segment.length() - first);
      const auto at = [&](std::int64_t i) { return segment.value_offset(fiber, first + i); };
      const auto value = [&](std::int64_t i) { return values.get<float>(0, at(i)); };
      const float peak = peak_of(count, value);
      const float scale = scalar::softmax_scale(peak, all);
      const float bias = scalar::log_softmax_bias(all);
      for (std::int64_t i = 0; i < count; ++i) {
        values.put(0,
                   problem_.logarithm ? (value(i) - scalar::log_softmax_centre(all)) + bias
                                      : scalar::exp_of_nonpositive(value(i) - peak) * scale,
                   at(i));
      }
    }
  }

  void find_peaks(const FiberWindow& segment) {
    const Buffer& values = core_["values"];
    Buffer& peaks = core_["peaks"].next();
    for (std::int64_t fiber = 0; fiber < segment.fibers(); ++fiber) peaks.put(fiber, 0.0F);
    segment.for_each_element([&](std::int64_t fiber, std::int64_t position) {
      const auto value = values.get<float>(0, segment.value_offset(fiber, position));
      peaks.put(fiber, std::max(peaks.get<std::uint32_t>(fiber), magnitude_bits(value)));
    });
  }

  void store_elements(const FiberWindow& segment) {
    const DType dtype = problem_.dtype(Role::kY);
    const Buffer& values = core_["values"];
    Buffer& y = core_["y"].next();
    for (std::int64_t fiber = 0; fiber < segment.fibers(); ++fiber) {
      scalar::DynamicScale found{};
      if (tiles_.quantizes != 0) {
        found = scalar::dynamic_scale(core_["peaks"].template get<float>(fiber), dtype);
        write_element(result(Role::kScale, fiber), found.scale);
      }
      for (std::int64_t position = 0; position < segment.length(); ++position) {
        const auto value = values.get<float>(0, segment.value_offset(fiber, position));
        std::byte* target =
            y.write(segment.offset(size_of(dtype), fiber, position), size_of(dtype));
        if (tiles_.quantizes != 0) {
          narrow_dynamically(target, dtype, value, found);
        } else {
          narrow(target, dtype, value);
        }
      }
    }
    store(segment, Role::kY, y);
    // The total may be an input, so only the last pass writes it.
    if (tiles_.residual != 0) store(segment, Role::kTotal, core_["total"]);
    if (segment.first() != 0) return;
    for (const Role role : {Role::kScale, Role::kRstd}) store_results(segment, role);
  }

  Machine& machine_;
  Core& core_;
  const ReduceProblem& problem_;
  const FiberTiles& tiles_;
  ByRole<const Buffer*> parameters_;
  /// The first position of the parameters that are in UB.
  std::int64_t resident_ = -1;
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
    if (tiles.quantizes != 0) pass(tiles.split, &Kernel::raise_peaks);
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
