// Memory, streams and graphs.

#include <algorithm>

#include "cuda/backend.h"
#include "cuda/runtime/context.h"
#include "tilewright/error.h"

namespace tilewright::cuda {
namespace {

cudaStream_t stream_of(const Queue& queue) { return static_cast<cudaStream_t>(queue.stream); }

// The last owner may be on any thread, which mustn't get a context on another device for that.
template <class Resource, class Destroy>
std::shared_ptr<Resource> own(Resource* resource, Destroy destroy, int device) {
  return {resource, [=](Resource* owned) {
            try {
              const DeviceScope scope(device);
              destroy(owned);
            } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): CUDA has shut down.
            }
          }};
}

}  // namespace

std::shared_ptr<std::byte> allocate(std::size_t bytes, int device) {
  platform(device);  // Says if there is no such device.
  const DeviceScope scope(device);
  void* memory = nullptr;
  check(cudaMalloc(&memory, std::max<std::size_t>(bytes, 1)), "allocating memory");
  return own(static_cast<std::byte*>(memory), cudaFree, device);
}

std::size_t free_memory(int device) {
  platform(device);
  const DeviceScope scope(device);
  std::size_t free = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "asking for its free memory");
  return free;
}

std::shared_ptr<void> create_stream(int device) {
  platform(device);
  const DeviceScope scope(device);
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return own(stream, cudaStreamDestroy, device);
}

void copy(void* target, const void* source, std::size_t bytes, const Queue& queue) {
  const DeviceScope scope(queue.device);
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream_of(queue)),
        "copying memory");
}

void synchronize(const Queue& queue) {
  const DeviceScope scope(queue.device);
  check(cudaStreamSynchronize(stream_of(queue)), "finishing a stream's work");
}

std::shared_ptr<void> capture(const std::function<void()>& enqueue, const Queue& queue) {
  const DeviceScope scope(queue.device);
  check(cudaStreamBeginCapture(stream_of(queue), cudaStreamCaptureModeRelaxed),
        "starting a capture");
  cudaGraph_t graph = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (cudaStreamEndCapture(stream_of(queue), &graph) == cudaSuccess) cudaGraphDestroy(graph);
    cudaGetLastError();
    throw;
  }
  check(cudaStreamEndCapture(stream_of(queue), &graph), "ending a capture");
  const auto source = own(graph, cudaGraphDestroy, queue.device);
  cudaGraphExec_t instance = nullptr;
  check(cudaGraphInstantiate(&instance, source.get()), "instantiating a graph");
  return own(instance, cudaGraphExecDestroy, queue.device);
}

void launch_graph(void* graph, const Queue& queue) {
  const DeviceScope scope(queue.device);
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), stream_of(queue)),
        "launching a graph");
}

}  // namespace tilewright::cuda
