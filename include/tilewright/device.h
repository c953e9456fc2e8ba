// Memory, streams and graphs, for programs that have no framework to get them from. Each works on
// a GPU and on the CPU, so one program serves both. All throw DeviceError if the device refuses.
//
// They are handles: copies share one resource, which is freed with the last of them.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "tilewright/tensor.h"

namespace tilewright {

/// The bytes that could still be allocated. For the CPU, that heeds a container's and the process's
/// limits.
std::size_t free_memory(Device device);

/// Memory that is aligned to 256 bytes, and not initialized.
class DeviceBuffer {
 public:
  /// On the CPU, it throws std::bad_alloc.
  DeviceBuffer(std::size_t bytes, Device device);

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] std::size_t size() const { return bytes_; }
  [[nodiscard]] Device device() const { return device_; }

  /// A contiguous tensor that starts `offset` bytes in. Throws ArgumentError if it doesn't fit.
  [[nodiscard]] MutableTensor view(const Spec& spec, std::size_t offset = 0) const;

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t bytes_;
  Device device_;
};

/// A queue of work. A GPU's doesn't wait for the default stream, and the CPU's does all at once.
class DeviceStream {
 public:
  explicit DeviceStream(Device device);

  /// What Context::stream and BoundCall::launch take: a cudaStream_t, or null on the CPU.
  [[nodiscard]] void* handle() const { return handle_.get(); }
  [[nodiscard]] Device device() const { return device_; }

  /// Enqueues a copy. Each side may be in host memory or the device's, and must last until the
  /// stream has done it.
  void copy(void* target, const void* source, std::size_t bytes) const;

  /// Waits for all that has been enqueued.
  void synchronize() const;

 private:
  std::shared_ptr<void> handle_;
  Device device_;
};

/// Many calls that are launched as one.
class DeviceGraph {
 public:
  using Work = std::function<void(const DeviceStream& stream)>;

  /// `work` enqueues calls on the stream that it is given. For a GPU it is called once, now, and
  /// captured as a CUDA graph. For the CPU it is called at each launch. So all that it uses must
  /// outlive the graph, and it must enqueue the same work each time.
  DeviceGraph(Device device, Work work);

  /// Throws ArgumentError if the stream is another device's.
  void launch(const DeviceStream& stream) const;

 private:
  Work work_;
  std::shared_ptr<void> captured_;
  Device device_;
};

}  // namespace tilewright
