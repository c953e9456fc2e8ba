#include "model/scheduler.h"

#include <algorithm>

namespace tilewright::model {

void Scheduler::release(Sequence& sequence) {
  free_.insert(free_.end(), sequence.pages.rbegin(), sequence.pages.rend());
  sequence.pages.clear();
  sequence.cached = 0;
}

void Scheduler::finish(Sequence& sequence, Finish reason) {
  if (sequence.is_finished()) return;
  sequence.result.finish = reason;
  if (!sequence.pages.empty()) {
    release(sequence);
    std::erase_if(running_, [&](const auto& each) { return each.get() == &sequence; });
  }
  // Any others stay in the queue until they come to its front.
  while (!waiting_.empty() && waiting_.front()->is_finished()) waiting_.pop_front();
}

void Scheduler::evict_newest() {
  waiting_.push_front(running_.back());
  release(*running_.back());
  running_.pop_back();
}

void Scheduler::evict_all() {
  while (!running_.empty()) evict_newest();
}

Scheduler::Demand Scheduler::demand() const {
  Demand pages;
  const auto add = [&](const Sequence& sequence) {
    if (sequence.is_finished()) return;
    // One more is the margin that `start_next` keeps.
    pages.wanted += pages_for(sequence.end - 1) + 1;
    pages.needed = std::max(pages.needed, pages_for(sequence.end - 1));
  };
  for (const auto& sequence : running_) add(*sequence);
  const auto others = std::min(std::ssize(waiting_), largest_.sequences - std::ssize(running_));
  for (std::int64_t i = 0; i < others; ++i) add(*waiting_[i]);
  return pages;
}

void Scheduler::grow(std::int64_t pages) {
  free_.reserve(pages);
  for (std::int64_t page = pages; page-- > pages_;)
    free_.push_back(static_cast<std::int32_t>(page));
  pages_ = pages;
}

// A page is left for each that runs, or the new one would soon be evicted again.
bool Scheduler::start_next() {
  while (!waiting_.empty() && waiting_.front()->is_finished()) waiting_.pop_front();
  if (waiting_.empty() || std::ssize(running_) == largest_.sequences ||
      std::ssize(free_) < pages_for(waiting_.front()->readable()) + std::ssize(running_)) {
    return false;
  }
  running_.push_back(waiting_.front());
  waiting_.pop_front();
  return true;
}

std::vector<Chunk> Scheduler::plan() {
  std::vector<Chunk> chunks;
  std::int64_t tokens = largest_.tokens;
  std::int64_t outputs = largest_.outputs;
  for (std::size_t i = 0; tokens > 0 && outputs > 0 && (i < running_.size() || start_next()); ++i) {
    const std::shared_ptr<Sequence> own = running_[i];
    while (std::ssize(own->pages) < pages_for(own->readable())) {
      if (free_.empty()) evict_newest();
      if (i == running_.size()) return chunks;
      own->pages.push_back(free_.back());
      free_.pop_back();
    }
    const std::int64_t silent = own->next() - 1 - own->cached;
    const std::int64_t count = std::min({own->readable() - own->cached, tokens, silent + outputs});
    chunks.push_back({.sequence = own,
                      .first = own->cached,
                      .count = count,
                      .outputs = std::max<std::int64_t>(count - silent, 0)});
    tokens -= count;
    outputs -= chunks.back().outputs;
  }
  return chunks;
}

}  // namespace tilewright::model
