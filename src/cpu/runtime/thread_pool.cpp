#include "cpu/runtime/thread_pool.h"

#include <hwy/cache_control.h>
#include <pthread.h>
#include <sys/mman.h>

#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>

#include "core/float_mode.h"
#include "cpu/backend.h"
#include "cpu/runtime/openmp.h"
#include "cpu/runtime/scratch.h"
#include "plan/hardware.h"
#include "tilewright/threads.h"

namespace tilewright::cpu {
namespace {

// An idle thread spins for about as long as a wake-up takes, then sleeps. Spinning for longer would
// take cores from other pools in the process, such as PyTorch's.
constexpr auto kSpinTime = std::chrono::microseconds(50);

// Within a `ReadyThreads` it goes on for up to this long, but gives way to any thread that can run.
constexpr auto kReadyTime = std::chrono::milliseconds(2);

std::atomic<int> ready_scopes{0};

// Lets threads wait for a condition on atomics. Ringing costs one load unless one has gone to
// sleep.
class Bell {
 public:
  template <class Condition>
  void wait_until(const Condition& condition) {
    const auto now = std::chrono::steady_clock::now;
    auto start = now();
    for (auto deadline = start + kSpinTime; !condition(); hwy::Pause()) {
      if (now() < deadline) continue;
      if (ready_scopes > 0 && deadline < start + kReadyTime) {
        std::this_thread::yield();
      } else {
        sleep_unless(condition);
        start = now();
      }
      deadline = now() + kSpinTime;
    }
  }

  void ring() {
    if (sleepers_ == 0) return;
    {
      const std::scoped_lock waits_by_now(mutex_);
    }
    rung_.notify_all();
  }

 private:
  // After any ring it spins again, even if the cause has passed: the next is likely to be near.
  template <class Condition>
  void sleep_unless(const Condition& condition) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    if (!condition()) rung_.wait(lock);
    --sleepers_;
  }

  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable rung_;
};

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
  // The helpers that it has been offered to, and that haven't finished.
  alignas(kCacheLineBytes) std::atomic<int> helping{0};
  std::atomic_flag has_failed{};
  std::exception_ptr error{};

  void work() noexcept {
    const DefaultFloatEnvironment environment;
    try {
      worker(queue);
    } catch (...) {
      if (!has_failed.test_and_set()) error = std::current_exception();
    }
  }
};

// Each spins on a cache line of its own, so handing out a job takes no lock.
struct alignas(2 * kCacheLineBytes) Helper {
  // Null while it is free, then the job that it is offered, and its own address while it works.
  std::atomic<void*> task{nullptr};
  std::atomic<Helper*> next{nullptr};
  Bell bell;

  bool change_task(void* from, void* to) {
    return task == from && task.compare_exchange_strong(from, to);
  }
};

// The caller always works too, and waits only for helpers that have started. So a job finishes
// even if the pool is busy with other callers' jobs, or has no threads at all.
class Pool {
 public:
  void run(Job& job, int wanted) {
    if (threads_ < wanted) grow(wanted);
    job.helping = wanted;
    Helper* end = first_;
    for (; end != nullptr && wanted > 0; end = end->next) {
      if (!end->change_task(nullptr, &job)) continue;
      end->bell.ring();
      --wanted;
    }
    job.work();

    for (Helper* helper = first_; helper != nullptr && helper != end; helper = helper->next) {
      if (helper->change_task(&job, nullptr)) ++wanted;
    }
    job.helping -= wanted;
    helper_left_.wait_until([&] { return job.helping == 0; });
  }

 private:
  void grow(int threads) {
    const std::scoped_lock lock(growth_);
    try {
      for (; threads_ < threads; ++threads_) {
        const Headroom headroom;
        if (!headroom.exists()) return;
        auto helper = std::make_unique<Helper>();
        std::thread([this, own = helper.get()] { serve(*own); }).detach();
        *std::exchange(last_, &helper->next) = helper.get();
        std::ignore = helper.release();
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
    }
  }

  [[noreturn]] void serve(Helper& self) {
    pthread_setname_np(pthread_self(), "tilewright");
    {
      const std::scoped_lock grown(growth_);
      [[maybe_unused]] const volatile int allocates_thread_data = std::uncaught_exceptions();
    }
    prepare_scratch();
    while (true) {
      void* offer = nullptr;
      self.bell.wait_until([&] { return (offer = self.task) != nullptr; });
      if (!self.change_task(offer, &self)) continue;
      Job& job = *static_cast<Job*>(offer);
      job.work();
      self.task = nullptr;
      if (--job.helping == 0) helper_left_.ring();
    }
  }

  std::atomic<Helper*> first_{nullptr};
  std::atomic<Helper*>* last_ = &first_;
  std::atomic<int> threads_{0};
  std::mutex growth_;
  Bell helper_left_;
};

// Never destroyed, as its threads never end. The child of a fork has none of them, so it starts
// over in the same place.
Pool& pool() {
  static Pool* const instance = [] {
    pthread_atfork(nullptr, nullptr, [] {
      std::construct_at(&pool());
      ready_scopes = 0;
    });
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
  Job job{.worker = worker, .queue = TileQueue(tiles, threads)};
  if (!run_on_openmp(threads, [&job] { job.work(); })) pool().run(job, threads - 1);
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace tilewright::cpu

tilewright::ReadyThreads::ReadyThreads() { ++cpu::ready_scopes; }

tilewright::ReadyThreads::~ReadyThreads() { --cpu::ready_scopes; }
