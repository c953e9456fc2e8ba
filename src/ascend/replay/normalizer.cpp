#include "ascend/replay/normalizer.h"

#include <algorithm>

#include "ascend/replay/summaries.h"
#include "ascend/replay/values.h"

namespace tilewright::ascend {

void Normalizer::normalize(const FiberWindow& segment) {
  if (problem_.statistic == Statistic::kExponentials) {
    for (std::int64_t fiber = 0; fiber < segment.fibers(); ++fiber) exponentiate(segment, fiber);
    return;
  }
  if (segment.first() != resident_) load_parameters(segment);
  if (problem_.statistic == Statistic::kSquares) core_["results"].next();
  for (std::int64_t fiber = 0; fiber < segment.fibers(); ++fiber) standardize(segment, fiber);
}

void Normalizer::load_parameters(const FiberWindow& segment) {
  resident_ = segment.first();
  const auto load_if = [&](std::int64_t present, Role role, std::string_view name) {
    if (present != 0) parameters_[role] = &segment.load(core_, role, name, 1);
  };
  load_if(tiles_.weight, Role::kWeight, "weight");
  load_if(tiles_.bias, Role::kBias, "bias");
  load_if(tiles_.smooth_scale, Role::kSmoothScale, "smooth_scale");
}

float Normalizer::by_fiber(const FiberWindow& segment, Role role, std::int64_t fiber,
                           float absent) {
  if (!problem_.parameters_by_fiber || !problem_.has(role)) return absent;
  return widen(core_.read_scalar(segment.address(role, fiber), problem_.bytes(role)),
               problem_.dtype(role));
}

void Normalizer::standardize(const FiberWindow& segment, std::int64_t fiber) {
  scalar::Standard standard;
  if (tiles_.given_statistics != 0) {
    standard.centre = by_fiber(segment, Role::kMean, fiber, 0);
    standard.scale =
        scalar::inverse_deviation(by_fiber(segment, Role::kVariance, fiber, 1), problem_.epsilon);
  } else if (problem_.statistic == Statistic::kMoments) {
    standard = scalar::standard_of(problem_, core_["summaries"].get<scalar::Moments>(fiber));
  } else {
    standard = scalar::standard_of(problem_, core_["summaries"].get<scalar::Sum>(fiber));
  }
  if (problem_.has(Role::kRstd))
    narrow(segment.result(core_, Role::kRstd, fiber), DType::kFloat32, standard.scale);
  const float weight = by_fiber(segment, Role::kWeight, fiber, 1);
  const float bias = by_fiber(segment, Role::kBias, fiber, -0.0F);
  Buffer& values = core_["values"];
  for (std::int64_t position = 0; position < segment.length(); ++position) {
    const auto by_position = [&](Role role, float absent) {
      if (parameters_[role] == nullptr) return absent;
      return widen(segment.element(*parameters_[role], role, 0, position), problem_.dtype(role));
    };
    const std::int64_t at = segment.value_offset(fiber, position);
    const float value =
        scalar::standardize(values.get<float>(0, at), standard.centre, standard.scale) *
            by_position(Role::kWeight, weight) +
        by_position(Role::kBias, bias);
    values.put(0, value * by_position(Role::kSmoothScale, 1), at);
  }
}

void Normalizer::exponentiate(const FiberWindow& segment, std::int64_t fiber) {
  const auto all = core_["summaries"].get<scalar::Exponentials>(fiber);
  Buffer& values = core_["values"];
  for (std::int64_t first = 0; first < segment.length(); first += kChunkLength) {
    const std::int64_t count = std::min<std::int64_t>(kChunkLength, segment.length() - first);
    const auto at = [&](std::int64_t i) { return segment.value_offset(fiber, first + i); };
    const auto value = [&](std::int64_t i) { return values.get<float>(0, at(i)); };
    const float maximum = max_of(count, value);
    const float scale = scalar::softmax_scale(maximum, all);
    const float bias = scalar::log_softmax_bias(all);
    for (std::int64_t i = 0; i < count; ++i) {
      values.put(0,
                 problem_.logarithm ? (value(i) - scalar::log_softmax_centre(all)) + bias
                                    : scalar::exp_of_nonpositive(value(i) - maximum) * scale,
                 at(i));
    }
  }
}

void Normalizer::find_amaxes(const FiberWindow& segment) {
  const Buffer& values = core_["values"];
  Buffer& amaxes = core_["peaks"];
  amaxes.next_zeroed(4 * segment.fibers());
  segment.for_each_element([&](std::int64_t fiber, std::int64_t position) {
    const auto value = values.get<float>(0, segment.value_offset(fiber, position));
    amaxes.put(fiber, std::max(amaxes.get<std::uint32_t>(fiber), magnitude_bits(value)));
  });
}

void Normalizer::store_elements(const FiberWindow& segment) {
  const DType dtype = problem_.dtype(Role::kY);
  const Buffer& values = core_["values"];
  Buffer& y = core_["y"].next();
  for (std::int64_t fiber = 0; fiber < segment.fibers(); ++fiber) {
    scalar::DynamicScale found{};
    if (tiles_.quantizes != 0) {
      found = scalar::dynamic_scale(core_["peaks"].get<float>(fiber), dtype);
      write_element(segment.result(core_, Role::kScale, fiber), found.scale);
    }
    for (std::int64_t position = 0; position < segment.length(); ++position) {
      const auto value = values.get<float>(0, segment.value_offset(fiber, position));
      std::byte* target = y.write(segment.offset(size_of(dtype), fiber, position), size_of(dtype));
      if (tiles_.quantizes != 0) {
        narrow_dynamically(target, dtype, value, found);
      } else {
        narrow(target, dtype, value);
      }
    }
  }
  segment.store(core_, Role::kY, y);
  // The total may be an input, so only the last pass writes it.
  if (tiles_.residual != 0) segment.store(core_, Role::kTotal, core_["total"]);
  if (segment.first() != 0) return;
  for (const Role role : {Role::kScale, Role::kRstd}) segment.store_results(core_, role);
}

}  // namespace tilewright::ascend
