#include "cpu/runtime/thread_pool.h"

#include <hwy/cache_control.h>
#include <pthread.h>
#include <sys/mman.h>

#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "core/float_mode.h"
#include "cpu/backend.h"
#include "cpu/runtime/openmp.h"
#include "cpu/runtime/scratch.h"

namespace tilewright::cpu {
namespace {

// An idle thread spins for about as long as a wake-up takes, then sleeps. Spinning for longer would
// take cores from other pools in the process, such as PyTorch's.
constexpr auto kSpinTime = std::chrono::microseconds(50);

template <class Condition>
void spin_until(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!condition() && std::chrono::steady_clock::now() < deadline) hwy::Pause();
}

// glibc aborts if a thread that first throws has no memory for its exception state. So a helper
// only starts where this much is left beside its stack, and sets that state up at once.
class Headroom {
 public:
  Headroom() = default;
  Headroom(const Headroom&) = delete;
  Headroom& operator=(const Headroom&) = delete;
  ~Headroom() {
    if (exists()) munmap(memory_, kBytes);
  }

  [[nodiscard]] bool exists() const { return memory_ != MAP_FAILED; }

 private:
  static constexpr std::size_t kBytes = 1 << 20;
  void* memory_ = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
};

struct Job {
  const std::function<void(TileQueue&)>& worker;
  TileQueue queue;
  // Helpers that may still join, and helpers at work. Both change under the pool's lock.
  int vacancies;
  std::atomic<int> helping{0};
  std::exception_ptr error{};

  std::exception_ptr work() noexcept {
    const DefaultFloatEnvironment environment;
    try {
      worker(queue);
      return nullptr;
    } catch (...) {
      return std::current_exception();
    }
  }
};

// The caller always works too, and waits only for helpers that have started. So a job finishes
// even if the pool is busy with other callers' jobs, or has no threads at all.
class Pool {
 public:
  void run(Job& job) {
    const int wanted = job.vacancies;
    {
      const std::scoped_lock lock(mutex_);
      grow(wanted);
      open_jobs_.push_back(&job);
      has_jobs_ = true;
    }
    for (int i = 0; i < wanted; ++i) job_posted_.notify_one();
    const std::exception_ptr error = job.work();

    std::unique_lock lock(mutex_);
    close(job);
    lock.unlock();
    spin_until([&] { return job.helping == 0; });
    lock.lock();
    helper_left_.wait(lock, [&] { return job.helping == 0; });
    if (error) job.error = error;
  }

 private:
  void grow(int threads) {
    try {
      for (; threads_ < threads; ++threads_) {
        const Headroom headroom;
        if (!headroom.exists()) return;
        std::thread([this] { serve(); }).detach();
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
    }
  }

  void close(const Job& job) {
    std::erase(open_jobs_, &job);
    has_jobs_ = !open_jobs_.empty();
  }

  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "tilewright");
    {
      const std::scoped_lock grown(mutex_);
      [[maybe_unused]] const volatile int allocates_thread_data = std::uncaught_exceptions();
    }
    prepare_scratch();
    while (true) {
      spin_until([&] { return has_jobs_.load(); });
      std::unique_lock lock(mutex_);
      job_posted_.wait(lock, [&] { return !open_jobs_.empty(); });
      Job& job = *open_jobs_.front();
      ++job.helping;
      if (--job.vacancies == 0) close(job);
      lock.unlock();

      const std::exception_ptr error = job.work();

      lock.lock();
      close(job);  // Its queue is empty.
      if (error) job.error = error;
      if (--job.helping == 0) helper_left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable job_posted_;
  std::condition_variable helper_left_;
  std::vector<Job*> open_jobs_;
  std::atomic<bool> has_jobs_{false};
  int threads_ = 0;
};

// Never destroyed, as its threads never end. The child of a fork has none of them, so it starts
// over in the same place.
Pool& pool() {
  static Pool* const instance = [] {
    pthread_atfork(nullptr, nullptr, [] { std::construct_at(&pool()); });
    return new Pool;
  }();
  return *instance;
}

}  // namespace

void prepare_threads(int threads) {
  prepare_scratch();
  run_tiles(0, threads, [](TileQueue& /*queue*/) {});
}

void run_workers(std::int64_t tiles, int threads, const std::function<void(TileQueue&)>& worker) {
  if (threads <= 1) {
    const DefaultFloatEnvironment environment;
    TileQueue queue(tiles, 1);
    worker(queue);
    return;
  }
  Job job{.worker = worker, .queue = TileQueue(tiles, threads), .vacancies = threads - 1};
  std::once_flag failure;
  const auto work = [&] {
    if (const std::exception_ptr error = job.work())
      std::call_once(failure, [&] { job.error = error; });
  };
  if (!run_on_openmp(threads, std::cref(work))) pool().run(job);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace tilewright::cpu
