#include "cpu/runtime/openmp.h"

#include <dlfcn.h>
#include <pthread.h>

#include <utility>

#include "tilewright/threads.h"

namespace tilewright::cpu {
namespace {

thread_local bool is_allowed = false;

// GNU's runtime hangs in the child of a fork, whose threads are gone.
bool has_forked = false;
const bool kWatchesForks = pthread_atfork(nullptr, nullptr, [] { has_forked = true; }) == 0;

template <class Function>
Function* find(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

// GCC's entry point for a parallel region, which LLVM's and Intel's runtimes have too.
struct Runtime {
  using Parallel = void(void (*)(void*), void*, unsigned threads, unsigned flags);

  Parallel* parallel = find<Parallel>("GOMP_parallel");
  int (*team_size)() = find<int()>("omp_get_max_threads");
  int (*rank)() = find<int()>("omp_get_thread_num");
};

}  // namespace

OpenMpScope::OpenMpScope(bool allowed) : before_(std::exchange(is_allowed, allowed)) {}

OpenMpScope::~OpenMpScope() { is_allowed = before_; }

bool run_on_openmp(int threads, const std::function<void()>& work) {
  if (!is_allowed || !kWatchesForks || has_forked) return false;
  static const Runtime kRuntime;
  if (kRuntime.parallel == nullptr) return false;
  const int team = kRuntime.team_size();
  if (team < threads || team > get_num_threads()) return false;
  auto member = [&] {
    if (kRuntime.rank() < threads) work();
  };
  // The whole team starts, as GNU's runtime would end the threads that a smaller one leaves out.
  kRuntime.parallel([](void* run) { (*static_cast<decltype(member)*>(run))(); }, &member, 0, 0);
  return true;
}

}  // namespace tilewright::cpu
