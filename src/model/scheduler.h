// Decides which tokens each step takes, and which pages of the cache they get.
//
// Sequences are served in the order that they came. One starts when there are pages for all its
// tokens so far. If an older one then needs a page and there is none, the newest gives up its own,
// and is read again later.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "model/step.h"
#include "tilewright/model.h"

namespace tilewright::model {

struct Sequence {
  /// Its tokens grow as they are drawn.
  Request request;
  /// The first place that is scored, and the one after the last.
  std::int64_t first = 0;
  std::int64_t end = 0;
  Generation result{};
  std::vector<float> logits{};
  bool has_changed = false;

  /// The tokens whose keys are in the cache.
  std::int64_t cached = 0;
  std::vector<std::int32_t> pages{};

  [[nodiscard]] bool is_finished() const { return result.finish != Finish::kNotYet; }
  /// The next place to be scored. Its logits come from the token before it.
  [[nodiscard]] std::int64_t next() const { return first + std::ssize(result.tokens); }
  /// The tokens so far that the model must read.
  [[nodiscard]] std::int64_t readable() const {
    return std::min(std::ssize(request.tokens), end - 1);
  }
};

/// A sequence's part of a step: `count` tokens from `first` on, of which the last few have outputs.
struct Chunk {
  std::shared_ptr<Sequence> sequence;
  std::int64_t first;
  std::int64_t count;
  std::int64_t outputs;
};

class Scheduler {
 public:
  explicit Scheduler(const StepShape& largest) : largest_(largest) {}

  void add(std::shared_ptr<Sequence> sequence) { waiting_.push_back(std::move(sequence)); }
  /// Frees its pages.
  void finish(Sequence& sequence, Finish reason);
  /// Makes all sequences start again.
  void evict_all();

  /// For the sequences that could run together: the pages with which none would ever wait, and
  /// those that the longest needs alone.
  struct Demand {
    std::int64_t wanted = 0;
    std::int64_t needed = 0;
  };
  [[nodiscard]] Demand demand() const;
  [[nodiscard]] std::int64_t pages() const { return pages_; }
  [[nodiscard]] std::int64_t pages_in_use() const { return pages_ - std::ssize(free_); }
  void grow(std::int64_t pages);

  /// It isn't empty if any sequence is unfinished, and the cache has room for that one alone.
  [[nodiscard]] std::vector<Chunk> plan();

 private:
  void release(Sequence& sequence);
  void evict_newest();
  [[nodiscard]] bool start_next();

  StepShape largest_;
  std::int64_t pages_ = 0;
  std::vector<std::int32_t> free_;
  /// Each is in order, and those that run came before those that wait.
  std::vector<std::shared_ptr<Sequence>> running_;
  std::deque<std::shared_ptr<Sequence>> waiting_;
};

}  // namespace tilewright::model
