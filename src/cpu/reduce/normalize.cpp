// The strategies of softmax and the norms, which give a result for each element.

#include <hwy/cache_control.h>

#include <algorithm>
#include <bit>
#include <type_traits>

#include "cpu/reduce/summarizer.h"
#include "cpu/simd/row_kernels.h"
#include "numeric/reduce/results.h"

namespace tilewright::cpu {
namespace {

// A parameter of each position as float32. It is kept for as long as tiles ask for the same piece.
class RowParameter {
 public:
  RowParameter(const ReduceProblem& problem, Role role)
      : problem_(problem), role_(role), access_(problem, FiberLayout::kRows, role) {}

  const float* get(const Window& piece, HoistedParameter::Widen widen) {
    if (!problem_.has(role_) || problem_.parameters_by_fiber) return nullptr;
    if (piece.first == first_ && piece.length == length_) return values_;
    first_ = piece.first;
    length_ = piece.length;
    const std::byte* own =
        access_.read({.first_fiber = 0, .fibers = 1, .first = first_, .length = length_}).first;
    if (problem_.dtype(role_) == DType::kFloat32)
      return values_ = reinterpret_cast<const float*>(own);
    widen(own, problem_.dtype(role_), length_, wide_.reserve(length_));
    return values_ = wide_.floats();
  }

 private:
  const ReduceProblem& problem_;
  Role role_;
  TileAccess access_;
  Buffer wide_;
  const float* values_ = nullptr;
  std::int64_t first_ = 0;
  std::int64_t length_ = -1;
};

// One thread's steps on a tile: `summarize` or `recall`, then `prepare`, then `write` or the two
// steps of quantizing.
template <class Summary>
class Normalizer {
 public:
  Normalizer(const ReduceProblem& problem, const ReduceTiling& tiling)
      : problem_(problem),
        streams_(tiling.streams),
        from_held_(kExponentiates && !problem.logarithm),
        summarizer_(problem, tiling),
        kernels_(affine_kernels(
            problem.dtype(Role::kX), from_held_ ? DType::kFloat32 : problem.dtype(Role::kX),
            problem.has(Role::kScale) ? DType::kFloat32 : problem.dtype(Role::kX), tiling.layout)),
        quantizer_(row_kernels(DType::kFloat32, problem.dtype(Role::kY))),
        x_(problem, tiling.layout, Role::kX),
        residual_(problem, tiling.layout, Role::kResidual),
        y_(problem, tiling.layout, Role::kY),
        weight_(problem, Role::kWeight),
        bias_(problem, Role::kBias),
        smooth_scale_(problem, Role::kSmoothScale) {}
  Normalizer(const Normalizer&) = delete;
  Normalizer& operator=(const Normalizer&) = delete;
  ~Normalizer() { hwy::FlushStream(); }

  // The first reading, which also writes the total. Returns the tile's summary of each fiber.
  const Summary* summarize(const Window& tile) {
    if (problem_.has(Role::kTotal)) {
      summarizer_.input().write(tile, [&](const TileView& total) {
        kernels_.add(x_.read(tile), residual_.read(tile), total);
      });
    }
    summarize_chunks(tile);
    return summarizer_.join(tile);
  }

  // Starts a second reading.
  void recall(const Window& tile) {
    if (from_held_) summarize_chunks(tile);
  }

  // `wholes` has the summary of each of the tile's whole fibers, unless the statistics are given.
  void prepare(const Window& tile, const Summary* wholes) {
    const std::int64_t fibers = tile.fibers;
    const std::int64_t lines = from_held_ ? chunks_in(tile.length) : 1;
    float* centres = coefficient_room_.reserve((3 + lines) * fibers);
    float* weights = centres + fibers;
    float* biases = weights + fibers;
    float* scales = biases + fibers;
    const auto hoist = [&](Role role, float absent, float* values) {
      std::fill_n(values, fibers, absent);
      if (!problem_.parameters_by_fiber || !problem_.has(role)) return;
      for_each_channel(tile, role, [&](std::int64_t i, std::int64_t count) {
        std::fill_n(values + i, count, scalar::fiber_value(problem_, role, tile.first_fiber + i));
      });
    };
    hoist(Role::kWeight, 1.0F, weights);
    hoist(Role::kBias, -0.0F, biases);
    if (wholes == nullptr) {
      for_each_channel(tile, Role::kVariance, [&](std::int64_t i, std::int64_t count) {
        const scalar::Standard standard = scalar::given_standard(problem_, tile.first_fiber + i);
        std::fill_n(centres + i, count, standard.centre);
        std::fill_n(scales + i, count, standard.scale);
      });
    } else if constexpr (!kExponentiates) {
      for (std::int64_t i = 0; i < fibers; ++i) {
        const scalar::Standard standard = scalar::standard_of(problem_, wholes[i]);
        centres[i] = standard.centre;
        scales[i] = standard.scale;
        if (problem_.has(Role::kRstd) && tile.first == 0) {
          write_element(problem_.address(Role::kRstd, tile.first_fiber + i),
                        scalar::canonical(standard.scale));
        }
      }
    } else if (problem_.logarithm) {
      std::transform(wholes, wholes + fibers, centres, scalar::log_softmax_centre);
      kernels_.find_log_softmax_biases(wholes, fibers, biases);
      std::fill_n(scales, fibers, 1.0F);
    } else {
      std::fill_n(centres, fibers, 0.0F);
      kernels_.find_softmax_scales(chunks_.data(), lines, wholes, fibers, scales);
    }
    coefficients_ = {.centres = centres,
                     .weights = weights,
                     .biases = biases,
                     .scales = scales,
                     .scale_pitch = from_held_ ? fibers : 0,
                     .streams = streams_};
  }

  void write(const Window& tile) {
    for_each_piece(problem_.reduced, tile, [&](const Window& piece) {
      y_.write(piece, [&](const TileView& y) { apply(tile, piece, y); });
    });
  }

  // Holds the results as float32, and calls `found(fiber, bits)` with their largest magnitudes.
  template <class Found>
  void find_amaxes(const Window& tile, const Found& found) {
    const TileView held = summarizer_.held().view(tile, tile);
    apply(tile, tile, held);
    const auto* smooth_scale =
        reinterpret_cast<const std::byte*>(smooth_scale_.get(tile, quantizer_.widen));
    for (std::int64_t row = 0; row < tile.fibers; ++row) {
      auto* values = reinterpret_cast<float*>(held.line(row));
      std::uint32_t amax = quantizer_.load(held.line(row), smooth_scale, tile.length, values);
      if (problem_.rotation > 1) amax = quantizer_.rotate(values, tile.length, problem_.rotation);
      found(tile.first_fiber + row, amax);
    }
  }

  // Quantizes what is held, by the bits `amax(fiber)`.
  template <class Amax>
  void encode(const Window& tile, const Amax& amax) {
    const TileView held = summarizer_.held().view(tile, tile);
    y_.write(tile, [&](const TileView& y) {
      for (std::int64_t row = 0; row < tile.fibers; ++row) {
        const std::int64_t fiber = tile.first_fiber + row;
        const scalar::DynamicScale found =
            scalar::dynamic_scale(std::bit_cast<float>(amax(fiber)), problem_.dtype(Role::kY));
        if (tile.first == 0) write_element(problem_.address(Role::kScale, fiber), found.scale);
        if (found.inverse == 0) {
          std::fill_n(y.line(row), tile.length, std::byte{0});
        } else {
          quantizer_.encode(reinterpret_cast<const float*>(held.line(row)), found.inverse,
                            tile.length, y.line(row));
        }
      }
    });
  }

 private:
  static constexpr bool kExponentiates = std::is_same_v<Summary, scalar::Exponentials>;

  // Calls `visit(first, count)` for each run of a tile's fibers that share a parameter's value.
  template <class Visit>
  void for_each_channel(const Window& tile, Role role, const Visit& visit) const {
    const AxisGroup& kept = problem_.kept;
    const bool repeats =
        kept.stride(role) == 0 && (role != Role::kVariance || kept.stride(Role::kMean) == 0);
    for (std::int64_t i = 0, count = 1; i < tile.fibers; i += count) {
      if (repeats) count = std::min(kept.straight_from(tile.first_fiber + i), tile.fibers - i);
      visit(i, count);
    }
  }

  void summarize_chunks(const Window& tile) {
    const Summary* chunks = summarizer_.summarize(tile);
    if (from_held_) chunks_.assign(chunks, chunks + chunks_in(tile.length) * tile.fibers);
  }

  void apply(const Window& tile, const Window& piece, const TileView& target) {
    Coefficients coefficients = coefficients_;
    coefficients.scales += (piece.first - tile.first) / kChunkLength * coefficients.scale_pitch;
    coefficients.row_weights = weight_.get(piece, quantizer_.widen);
    coefficients.row_biases = bias_.get(piece, quantizer_.widen);
    kernels_.apply(
        from_held_ ? summarizer_.held().view(tile, piece) : summarizer_.input().read(piece),
        coefficients, target);
  }

  const ReduceProblem& problem_;
  bool streams_;
  // Whether the results are the held exponentials, scaled.
  bool from_held_;
  Summarizer<Summary> summarizer_;
  AffineKernels kernels_;
  RowKernels quantizer_;
  TileAccess x_;
  TileAccess residual_;
  TileAccess y_;
  RowParameter weight_;
  RowParameter bias_;
  RowParameter smooth_scale_;
  ScratchVector<Summary> chunks_;
  Buffer coefficient_room_;
  Coefficients coefficients_{};
};

template <class Summary>
void read_once(const ReduceProblem& problem, const ReduceTiling& tiling) {
  using Worker = Normalizer<Summary>;
  for_each_tile<Worker>(problem, tiling, [&](Worker& worker, const Window& tile) {
    worker.prepare(tile,
                   tiling.strategy == ReduceStrategy::kStream ? nullptr : worker.summarize(tile));
    if (!problem.has(Role::kScale)) {
      worker.write(tile);
      return;
    }
    ScratchVector<std::uint32_t> amaxes(tile.fibers);
    worker.find_amaxes(tile, [&](std::int64_t fiber, std::uint32_t amax) {
      amaxes[fiber - tile.first_fiber] = amax;
    });
    worker.encode(tile, [&](std::int64_t fiber) { return amaxes[fiber - tile.first_fiber]; });
  });
}

template <class Summary>
void read_again(const ReduceProblem& problem, const ReduceTiling& tiling, std::byte* workspace) {
  using Worker = Normalizer<Summary>;
  auto* wholes = reinterpret_cast<Summary*>(workspace);
  reduce_in_groups<Worker>(
      problem, tiling, wholes,
      [](Worker& worker, const Window& tile) { return worker.summarize(tile); },
      [](std::int64_t, std::int64_t, const Summary*) {});
  const auto read = [&](const auto& finish) {
    for_each_tile<Worker>(problem, tiling, [&](Worker& worker, const Window& tile) {
      worker.recall(tile);
      worker.prepare(tile, &wholes[tile.first_fiber]);
      finish(worker, tile);
    });
  };
  if (!problem.has(Role::kScale)) {
    read([](Worker& worker, const Window& tile) { worker.write(tile); });
    return;
  }
  auto* amaxes = reinterpret_cast<std::uint32_t*>(wholes + tiling.segments * problem.kept.size);
  std::fill_n(amaxes, problem.kept.size, 0);
  read([&](Worker& worker, const Window& tile) {
    worker.find_amaxes(
        tile, [&](std::int64_t fiber, std::uint32_t amax) { raise_to(amaxes[fiber], amax); });
  });
  read([&](Worker& worker, const Window& tile) {
    worker.find_amaxes(tile, [](std::int64_t, std::uint32_t) {});
    worker.encode(tile, [&](std::int64_t fiber) { return amaxes[fiber]; });
  });
}

template <class Summary>
void run_strategy(const ReduceProblem& problem, const ReduceTiling& tiling, std::byte* workspace) {
  if (tiling.strategy == ReduceStrategy::kTwoPass) {
    read_again<Summary>(problem, tiling, workspace);
  } else {
    read_once<Summary>(problem, tiling);
  }
}

}  // namespace

void normalize(const ReduceProblem& problem, const ReduceTiling& tiling, std::byte* workspace) {
  if (problem.statistic == Statistic::kExponentials) {
    run_strategy<scalar::Exponentials>(problem, tiling, workspace);
  } else if (problem.statistic == Statistic::kMoments) {
    run_strategy<scalar::Moments>(problem, tiling, workspace);
  } else {
    run_strategy<scalar::Sum>(problem, tiling, workspace);
  }
}

}  // namespace tilewright::cpu
