// Refuses the lengths, pages, slots and positions that a GPU could only clamp.
#pragma once

#include "core/problems/attention.h"

namespace tilewright::cpu {

/// Both throw ArgumentError.
void check_indices(const AttentionProblem& problem);
void check_indices(const HeadProblem& problem);

}  // namespace tilewright::cpu
