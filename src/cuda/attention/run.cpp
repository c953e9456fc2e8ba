// Runs the launches of an attention call: prefill, decoding, and the joining of cut tiles.

#include "cuda/attention/launch.h"
#include "cuda/runtime/clear.h"
#include "cuda/runtime/context.h"

namespace tilewright::cuda {

void run(const AttentionProblem& problem, const AttentionTiling& tiling, const Queue& queue) {
  const DeviceScope scope(queue.device);
  auto* workspace = static_cast<std::byte*>(queue.workspace);
  const AttentionLaunch launch{
      .problem = problem,
      .tiling = tiling,
      .tile_counter = reinterpret_cast<unsigned*>(workspace),
      .records = reinterpret_cast<CutRecord*>(workspace + tiling.records_offset),
      .partials = reinterpret_cast<float*>(workspace + tiling.partials_offset)};
  if (tiling.prefill.blocks > 0) {
    if (!tiling.prefill.takes_shares)
      clear(launch.tile_counter, sizeof *launch.tile_counter, queue);
    (problem.pages.is_int8() ? launch_prefill_int8 : launch_prefill_floats)(launch, queue);
  }
  if (tiling.decodes())
    (tiling.piece_keys > 0 ? launch_decode_sm90 : launch_decode_portable)(launch, queue);
  if (tiling.shares.joins) launch_join(launch, queue);
}

}  // namespace tilewright::cuda
