#include "cuda/backend.h"
#include "cuda/runtime/harness.h"

#include <memory>

#include "core/integer.h"
#include "cuda/runtime/context.h"
#include "tilewright/tensor.h"

namespace tilewright::cuda {
namespace {

constexpr int kDevice = Device::cuda().index;
constexpr int kCopyThreads = 256;

__global__ void copy_kernel(uint4* target, const uint4* source, std::size_t count) {
  const std::size_t index = std::size_t{blockIdx.x} * kCopyThreads + threadIdx.x;
  if (index < count) target[index] = source[index];
}

auto create_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "creating an event");
  return std::shared_ptr<CUevent_st>(event, cudaEventDestroy);
}

}  // namespace

void transfer(void* target, const void* source, std::size_t bytes, int device) {
  const DeviceScope scope(device);
  // Waiting for the whole device would spoil a capture in another thread.
  check(cudaMemcpy(target, source, bytes, cudaMemcpyDefault), "copying memory");
  check(cudaStreamSynchronize(nullptr), "finishing a copy");
}

void stream_copy(void* target, const void* source, std::size_t bytes, void* stream) {
  const DeviceScope scope(kDevice);
  const std::size_t count = bytes / sizeof(uint4);
  const auto blocks =
      static_cast<unsigned>(ceil_div(static_cast<std::int64_t>(count), kCopyThreads));
  copy_kernel<<<blocks, kCopyThreads, 0, static_cast<cudaStream_t>(stream)>>>(
      static_cast<uint4*>(target), static_cast<const uint4*>(source), count);
  check(cudaGetLastError(), "launching a copy");
}

std::vector<double> time_graph(const std::function<void(void*)>& enqueue, int replays) {
  const DeviceScope scope(kDevice);
  const auto owned = create_stream(kDevice);
  auto* const stream = static_cast<cudaStream_t>(owned.get());
  const Queue queue{.device = kDevice, .stream = stream};
  const auto graph = capture([&] { enqueue(stream); }, queue);
  const auto start = create_event();
  const auto stop = create_event();

  check(cudaDeviceSynchronize(), "finishing earlier work");
  std::vector<double> seconds;
  for (int i = 0; i < replays; ++i) {
    // The GPU is kept busy while the host submits the timed replay, so it never waits for that.
    launch_graph(graph.get(), queue);
    check(cudaEventRecord(start.get(), stream), "timing a graph");
    launch_graph(graph.get(), queue);
    check(cudaEventRecord(stop.get(), stream), "timing a graph");
    check(cudaEventSynchronize(stop.get()), "running a graph");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "timing a graph");
    seconds.push_back(milliseconds / 1e3);
  }
  return seconds;
}

}  // namespace tilewright::cuda
