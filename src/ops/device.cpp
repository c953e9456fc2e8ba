#include "tilewright/device.h"

#include <fmt/format.h>

#include <cstring>
#include <limits>
#include <new>
#include <utility>

#include "core/arena.h"
#include "cpu/runtime/limits.h"
#include "cuda/backend.h"
#include "tilewright/error.h"

namespace tilewright {
namespace {

bool is_gpu(Device device) { return device.kind == Device::Kind::kCuda; }

cuda::Queue queue_of(const DeviceStream& stream) {
  return {.device = stream.device().index, .stream = stream.handle()};
}

std::shared_ptr<std::byte> allocate_on_host(std::size_t bytes) {
  static constexpr std::align_val_t kAlignment{kWorkspaceAlignment};
  // The library's rounding to the alignment would wrap.
  if (std::cmp_greater(bytes, std::numeric_limits<std::ptrdiff_t>::max())) throw std::bad_alloc();
  return {static_cast<std::byte*>(::operator new(bytes, kAlignment)),
          [](std::byte* memory) { ::operator delete(memory, kAlignment); }};
}

}  // namespace

std::size_t free_memory(Device device) {
  return is_gpu(device) ? cuda::free_memory(device.index) : cpu::free_memory();
}

DeviceBuffer::DeviceBuffer(std::size_t bytes, Device device)
    : memory_(is_gpu(device) ? cuda::allocate(bytes, device.index) : allocate_on_host(bytes)),
      bytes_(bytes),
      device_(device) {}

MutableTensor DeviceBuffer::view(const Spec& spec, std::size_t offset) const {
  const auto needed = static_cast<std::size_t>(Tensor(spec).size()) * size_of(spec.dtype);
  if (offset > bytes_ || needed > bytes_ - offset) {
    throw ArgumentError(fmt::format("{} of shape {} at offset {} doesn't fit a buffer of {} bytes",
                                    name_of(spec.dtype), to_string(spec.shape), offset, bytes_));
  }
  return {data() + offset, spec.dtype, spec.shape, device_};
}

DeviceStream::DeviceStream(Device device)
    : handle_(is_gpu(device) ? cuda::create_stream(device.index) : nullptr), device_(device) {}

void DeviceStream::copy(void* target, const void* source, std::size_t bytes) const {
  if (bytes == 0) return;
  if (is_gpu(device_)) {
    cuda::copy(target, source, bytes, queue_of(*this));
  } else {
    std::memcpy(target, source, bytes);
  }
}

void DeviceStream::synchronize() const {
  if (is_gpu(device_)) cuda::synchronize(queue_of(*this));
}

DeviceGraph::DeviceGraph(Device device, Work work) : work_(std::move(work)), device_(device) {
  if (!is_gpu(device)) return;
  const DeviceStream stream(device);
  captured_ = cuda::capture([&] { work_(stream); }, queue_of(stream));
}

void DeviceGraph::launch(const DeviceStream& stream) const {
  if (stream.device() != device_) {
    throw ArgumentError(fmt::format("a graph for {} can't be launched on a stream of {}",
                                    to_string(device_), to_string(stream.device())));
  }
  if (is_gpu(device_)) {
    cuda::launch_graph(captured_.get(), queue_of(stream));
  } else {
    work_(stream);
  }
}

}  // namespace tilewright
