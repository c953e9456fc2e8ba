#pragma once

#include <cstdint>

#include "cuda/backend.h"

namespace tilewright::cuda {

/// Enqueues the zeroing of one or more whole 4-byte words. The device must be current.
void clear(void* memory, std::int64_t bytes, const Queue& queue);

}  // namespace tilewright::cuda
