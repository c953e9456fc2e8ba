// What the rest of the library sees of the CPU back end.
#pragma once

#include "core/quant_problem.h"
#include "core/reduce_problem.h"
#include "plan/copy_tiling.h"
#include "plan/elementwise_tiling.h"
#include "plan/matmul_tiling.h"
#include "plan/reduce_tiling.h"
#include "plan/row_tiling.h"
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
