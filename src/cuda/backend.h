// What the rest of the library sees of the CUDA back end. absent.cpp stands in without the toolkit.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "plan/families.h"
#include "tilewright/platform.h"

namespace tilewright::cuda {

int device_count();

/// Throws DeviceError if there is no such device.
const Platform& platform(int device);

/// Where a call's work goes.
struct Queue {
  int device = 0;
  void* stream = nullptr;
  void* workspace = nullptr;
  /// If there is one, launches are added to it and not enqueued. Each takes the stream to run on.
  std::vector<std::function<void(void*)>>* recording = nullptr;
};

// What tilewright/device.h is made of.

std::shared_ptr<std::byte> allocate(std::size_t bytes, int device);
std::size_t free_memory(int device);
std::shared_ptr<void> create_stream(int device);
void copy(void* target, const void* source, std::size_t bytes, const Queue& queue);
void synchronize(const Queue& queue);
/// Returns a cudaGraphExec_t of what `enqueue` puts on the queue's stream.
std::shared_ptr<void> capture(const std::function<void()>& enqueue, const Queue& queue);
void launch_graph(void* graph, const Queue& queue);

// Each family's kernels.

void run(const QuantProblem& problem, const RowTiling& tiling, const Queue& queue);
void run(const ReduceProblem& problem, const ReduceTiling& tiling, const Queue& queue);
void run(const MatmulProblem& problem, const MatmulTiling& tiling, const Queue& queue);
void run(const CopyProblem& problem, const CopyTiling& tiling, const Queue& queue);
void run(const ElementwiseProblem& problem, const ElementwiseTiling& tiling, const Queue& queue);
void run(const AttentionProblem& problem, const AttentionTiling& tiling, const Queue& queue);
void run(const HeadProblem& problem, const HeadTiling& tiling, const Queue& queue);
void run(const SelectProblem& problem, const TokenTiling& tiling, const Queue& queue);
void run(const SampleProblem& problem, const TokenTiling& tiling, const Queue& queue);
void run(const TopkProblem& problem, const TokenTiling& tiling, const Queue& queue);
void run(const RouteProblem& problem, const TokenTiling& tiling, const Queue& queue);
void run(const PermuteProblem& problem, const TokenTiling& tiling, const Queue& queue);
void run(const CombineProblem& problem, const TokenTiling& tiling, const Queue& queue);

}  // namespace tilewright::cuda
