// How many clusters a GPU holds.
#pragma once

#include <algorithm>
#include <cstdint>

#include "tilewright/platform.h"

namespace tilewright {

/// The blocks that run at once if each multiprocessor holds `per_core`.
inline std::int64_t resident_blocks(const Platform& platform, int per_core, int cluster) {
  if (cluster == 1) return std::int64_t{platform.cores} * per_core;
  std::int64_t clusters = 0;
  for (const int cores : platform.cluster_domains) {
    if (cores >= cluster) clusters += cores * per_core / cluster;
  }
  return std::max<std::int64_t>(clusters, 1) * cluster;
}

inline std::int64_t resident_clusters(const Platform& platform, int cluster) {
  return std::min<std::int64_t>(platform.cores, resident_blocks(platform, 1, cluster)) / cluster;
}

}  // namespace tilewright
