#include "cuda/runtime/harness.h"

#include <algorithm>
#include <type_traits>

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

// Owns a handle that `create` writes.
template <class Handle, class Create>
auto own(cudaError_t (*destroy)(Handle), const Create& create) {
  Handle handle = nullptr;
  check(create(&handle), "setting up a timing");
  return std::unique_ptr<std::remove_pointer_t<Handle>, decltype(destroy)>(handle, destroy);
}

auto capture(cudaStream_t stream, const std::function<void(void*)>& enqueue) {
  const auto end = [&] {
    return own(cudaGraphDestroy,
               [&](cudaGraph_t* out) { return cudaStreamEndCapture(stream, out); });
  };
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "starting a capture");
  try {
    enqueue(stream);
  } catch (...) {
    end();
    throw;
  }
  return end();
}

}  // namespace

std::shared_ptr<std::byte> allocate(std::size_t bytes) {
  const DeviceScope scope(kDevice);
  void* memory = nullptr;
  check(cudaMalloc(&memory, std::max<std::size_t>(bytes, 1)), "allocating memory");
  return {static_cast<std::byte*>(memory), cudaFree};
}

void transfer(void* target, const void* source, std::size_t bytes) {
  const DeviceScope scope(kDevice);
  check(cudaDeviceSynchronize(), "finishing earlier work");
  check(cudaMemcpy(target, source, bytes, cudaMemcpyDefault), "copying memory");
  check(cudaDeviceSynchronize(), "finishing a copy");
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
  const auto stream = own(cudaStreamDestroy, [](cudaStream_t* out) {
    return cudaStreamCreateWithFlags(out, cudaStreamNonBlocking);
  });
  const auto graph = capture(stream.get(), enqueue);
  const auto replay = own(cudaGraphExecDestroy, [&](cudaGraphExec_t* out) {
    return cudaGraphInstantiate(out, graph.get());
  });
  const auto event = [](cudaEvent_t* out) { return cudaEventCreate(out); };
  const auto start = own(cudaEventDestroy, event);
  const auto stop = own(cudaEventDestroy, event);

  check(cudaDeviceSynchronize(), "finishing earlier work");
  std::vector<double> seconds;
  for (int i = 0; i < replays; ++i) {
    // The GPU is kept busy while the host submits the timed replay, so it never waits for that.
    check(cudaGraphLaunch(replay.get(), stream.get()), "replaying a graph");
    check(cudaEventRecord(start.get(), stream.get()), "timing a graph");
    check(cudaGraphLaunch(replay.get(), stream.get()), "replaying a graph");
    check(cudaEventRecord(stop.get(), stream.get()), "timing a graph");
    check(cudaEventSynchronize(stop.get()), "running a graph");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()), "timing a graph");
    seconds.push_back(milliseconds / 1e3);
  }
  return seconds;
}

}  // namespace tilewright::cuda
