// What the benchmark needs of the first GPU. The operators use none of this.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace tilewright::cuda {

/// Copies in any direction, after all earlier work, and waits for the copy.
void transfer(void* target, const void* source, std::size_t bytes, int device = 0);

/// The streaming kernel that sets the speed limit. Pointers and size are multiples of 16.
void stream_copy(void* target, const void* source, std::size_t bytes, void* stream);

/// Captures what `enqueue` puts on the stream it is given, and times each of `replays` replays of
/// that graph, in seconds.
std::vector<double> time_graph(const std::function<void(void* stream)>& enqueue, int replays);

}  // namespace tilewright::cuda
