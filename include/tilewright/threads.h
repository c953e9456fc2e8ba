#pragma once

namespace tilewright {

/// Sets how many threads a CPU call may use, the calling one included. Results don't depend on it.
void set_num_threads(int count);

/// The value last set, or else OMP_NUM_THREADS, or else the CPUs that the affinity mask and a
/// container's quota allow.
int get_num_threads();

}  // namespace tilewright
