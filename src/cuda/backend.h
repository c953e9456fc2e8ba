// What the rest of the library sees of the CUDA back end. absent.cpp stands in without the toolkit.
#pragma once

#include "core/problems/quant.h"
#include "plan/quant/tiling.h"
#include "tilewright/platform.h"

// Only named, so that a change to one family doesn't recompile the others' kernels.
namespace tilewright {
struct CopyProblem;
struct CopyTiling;
struct ElementwiseProblem;
struct ElementwiseTiling;
struct MatmulProblem;
struct MatmulTiling;
struct ReduceProblem;
struct ReduceTiling;
}  // namespace tilewright

namespace tilewright::cuda {

int device_count();

/// Throws DeviceError if there is no such device.
const Platform& platform(int device);

/// Where a call's work goes.
struct Queue {
  int device = 0;
  void* stream = nullptr;
  void* workspace = nullptr;
};

void run(const QuantProblem& problem, const RowTiling& tiling, const Queue& queue);
void run(const ReduceProblem& problem, const ReduceTiling& tiling, const Queue& queue);
void run(const MatmulProblem& problem, const MatmulTiling& tiling, const Queue& queue);
void run(const CopyProblem& problem, const CopyTiling& tiling, const Queue& queue);
void run(const ElementwiseProblem& problem, const ElementwiseTiling& tiling, const Queue& queue);

}  // namespace tilewright::cuda
