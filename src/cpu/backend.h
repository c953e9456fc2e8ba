// What the rest of the library sees of the CPU back end.
#pragma once

#include "core/problems/quant.h"
#include "core/problems/reduce.h"
#include "plan/elementwise/tiling.h"
#include "plan/layout/tiling.h"
#include "plan/matmul/tiling.h"
#include "plan/quant/tiling.h"
#include "plan/reduce/tiling.h"
#include "tilewright/platform.h"

namespace tilewright::cpu {

/// This machine, with the threads that a call may use now.
Platform platform();

/// The group sizes must have been checked.
void run(const QuantProblem& problem, const RowTiling& tiling);
void run(const MatmulProblem& problem, const MatmulTiling& tiling);

void run(const ReduceProblem& problem, const ReduceTiling& tiling);
void run(const CopyProblem& problem, const CopyTiling& tiling);
void run(const ElementwiseProblem& problem, const ElementwiseTiling& tiling);

}  // namespace tilewright::cpu
