// Device memory, timing and a copy kernel: enough to run and measure operators with no framework.
// The operators themselves use none of this.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

namespace tilewright::cuda {

/// Memory on the first GPU, where all of these work. Throws DeviceError.
std::shared_ptr<std::byte> allocate(std::size_t bytes);

/// Copies in any direction, after all earlier work, and waits for the copy.
void transfer(void* target, const void* source, std::size_t bytes);

/// The streaming kernel that sets the speed limit. Pointers and size are multiples of 16.
void stream_copy(void* target, const void* source, std::size_t bytes, void* stream);

/// Captures what `enqueue` puts on the stream it is given, and times each of `replays` replays of
/// that graph, in seconds.
std::vector<double> time_graph(const std::function<void(void* stream)>& enqueue, int replays);

}  // namespace tilewright::cuda
