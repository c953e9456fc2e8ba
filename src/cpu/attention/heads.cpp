// The pass over heads: norms, RoPE, and storing into pages.

#include <array>
#include <cstring>

#include "cpu/attention/checks.h"
#include "cpu/attention/head_buffer.h"
#include "cpu/attention/kernels.h"
#include "cpu/backend.h"
#include "cpu/runtime/thread_pool.h"
#include "numeric/attention/formulas.h"
#include "plan/attention/tiling.h"

namespace tilewright::cpu {
namespace {

using enum HeadProblem::Role;
using Channels = std::array<float, kMaxHeadDim>;

class HeadWorker {
 public:
  explicit HeadWorker(const HeadProblem& problem)
      : problem_(problem), buffers_{buffer_for(kQueries), buffer_for(kKeys), buffer_for(kValues)} {
    for (const HeadProblem::Role role : {kQueries, kKeys}) {
      const Floats& weight = problem.parts.at(role).norm_weight;
      for (int channel = 0; weight.present && channel < problem.head_dim; ++channel)
        weights_.at(role)[channel] =
            scalar::read_float(weight.data + channel * weight.stride, weight.dtype);
    }
  }

  void run(int index) {
    const HeadProblem::Item item = problem_.item(index);
    if (item.token == HeadProblem::kNone) return;
    const auto offsets = problem_.walk.at(item.token);
    if (problem_.rotary_dim > 0)
      read_angles(problem_.position_at(offsets[HeadProblem::kPositions]));
    for (const HeadProblem::Role role : {kQueries, kKeys, kValues}) {
      if (role != kQueries && item.slot == HeadProblem::kNone) return;
      const HeadProblem::Part& part = problem_.parts.at(role);
      HeadBuffer& buffer = buffers_.at(role);
      for (int head = 0; head < part.heads; ++head) {
        buffer.load(part.source, part.source.at(0, 0, head) + offsets.at(role));
        if (part.norm_weight.present) normalize(buffer, weights_.at(role));
        if (role != kValues && problem_.rotary_dim > 0) {
          turn_(buffer.values(), angles_.data(), problem_.rotary_dim, problem_.interleaved);
          if (role == kKeys) buffer.round();
        }
        if (role == kQueries) {
          buffer.store(problem_.y, problem_.y.at(0, 0, head) + offsets[HeadProblem::kResult]);
        } else {
          append(buffer, role, item.slot, head);
        }
      }
    }
  }

 private:
  [[nodiscard]] HeadBuffer buffer_for(HeadProblem::Role role) const {
    const DType source = problem_.parts.at(role).source.dtype;
    return {source, role == kQueries ? source : problem_.pages.dtype(), problem_.head_dim};
  }

  void read_angles(std::int64_t position) {
    copy_strided(reinterpret_cast<std::byte*>(angles_.data()), sizeof(float),
                 problem_.table.at(0, 0, position), problem_.table.channel_stride, sizeof(float),
                 problem_.rotary_dim);
  }

  // As rms_norm does: a head is one chunk of its sum.
  void normalize(HeadBuffer& buffer, const Channels& weight) const {
    const int channels = problem_.head_dim;
    float* values = buffer.values();
    Channels squares{};
    for (int i = 0; i < channels; ++i) squares[i] = scalar::square(values[i]);
    for (auto half = static_cast<int>(power_of_two_from(channels)) / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) squares[i] += squares[i + half];
    }
    const float scale =
        scalar::inverse_deviation(squares[0] / static_cast<float>(channels), problem_.epsilon);
    for (int i = 0; i < channels; ++i)
      values[i] = scalar::standardize(values[i], 0, scale) * weight[i];
    buffer.round();
  }

  void append(HeadBuffer& buffer, HeadProblem::Role role, std::int64_t slot, int head) const {
    const Pages& pages = problem_.pages;
    const Heads& target = role == kKeys ? pages.keys : pages.values;
    const std::int64_t page = problem_.page_size.quotient(slot);
    const auto token = static_cast<int>(slot - page * pages.size);
    if (!pages.is_int8()) {
      buffer.store(target, target.at(page, token, head));
      return;
    }
    const int key = token % kStripKeys;
    write_element(pages.scales.at(page, token - key, head) +
                      sizeof(float) * (role == kKeys ? key : kStripKeys + key),
                  buffer.encode(/*rotates=*/role == kKeys));
    std::byte* strip = target.at(page, token - key, head);
    const std::byte* codes = buffer.codes();
    const auto width = static_cast<int>(target.token_stride);
    if (role == kKeys) {
      for (int channel = 0; channel < width; channel += 4)
        std::memcpy(strip + CpuStrip::key_code(key, channel), codes + channel, 4);
    } else {
      for (int channel = 0; channel < width; ++channel)
        strip[CpuStrip::value_code(key, channel, width)] = codes[channel];
    }
  }

  const HeadProblem& problem_;
  std::array<HeadBuffer, kRoles> buffers_;
  std::array<Channels, kValues> weights_{};
  Channels angles_{};
  decltype(AttentionKernels::turn) turn_ = attention_kernels(DType::kInt8).turn;
};

}  // namespace

void run(const HeadProblem& problem, const HeadTiling& tiling, std::byte* /*workspace*/) {
  check_indices(problem);
  run_tiles(tiling.item_tiles, tiling.cores, [&](TileQueue& queue) {
    HeadWorker worker(problem);
    queue.drain([&](std::int64_t tile) {
      for (int i = 0; i < tiling.tile_items; ++i)
        worker.run(static_cast<int>(tile) * tiling.tile_items + i);
    });
  });
}

}  // namespace tilewright::cpu
