// What the benchmark needs of the CPU back end. The operators use none of this.
#pragma once

#include <cstddef>

namespace tilewright::cpu {

/// The copy that sets the speed limit, on as many threads as an operator would use.
void stream_copy(void* target, const void* source, std::size_t bytes);

}  // namespace tilewright::cpu
