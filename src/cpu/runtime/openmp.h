// Borrows the OpenMP threads of the framework that made a call. They spin for a long time after
// each of its own operators, so they start at once, and other threads would fight them for cores.
#pragma once

#include <functional>

namespace tilewright::cpu {

/// For its lifetime, this thread's calls may borrow them. The library doesn't link OpenMP.
class OpenMpScope {
 public:
  explicit OpenMpScope(bool allowed);
  OpenMpScope(const OpenMpScope&) = delete;
  OpenMpScope& operator=(const OpenMpScope&) = delete;
  ~OpenMpScope();

 private:
  bool before_;
};

/// Runs `work`, which must not throw, on this many threads. Returns false if they can't be had.
bool run_on_openmp(int threads, const std::function<void()>& work);

}  // namespace tilewright::cpu
