// Lets any threads share a scheduler and a runner. Whichever thread wants a step runs it for all.

#include "tilewright/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "model/checks.h"
#include "model/runner.h"
#include "model/scheduler.h"

namespace tilewright {
namespace model {
namespace {

StepShape largest_step(const ModelWeights& weights, const ModelOptions& options) {
  check_model(weights, options);
  // With these, products run at their full speed, and a step still takes little memory.
  constexpr std::int64_t kCpuTokens = 512;
  constexpr std::int64_t kGpuTokens = 4096;
  constexpr std::int64_t kOutputs = 256;
  const std::int64_t tokens = options.step_tokens.value_or(
      weights.embedding.device() == Device::cpu() ? kCpuTokens : kGpuTokens);
  const std::int64_t sequences = std::min(options.max_sequences, tokens);
  return {.tokens = tokens,
          .sequences = sequences,
          .outputs = std::min(std::max(sequences, kOutputs), tokens),
          .width = pages_for(options.max_context)};
}

ModelOptions within(ModelOptions options, const StepShape& largest) {
  options.max_sequences = largest.sequences;
  return options;
}

}  // namespace

class Engine {
 public:
  Engine(ModelWeights weights, const ModelOptions& options, const StepShape& largest)
      : runner_(std::move(weights), within(options, largest), largest),
        scheduler(largest),
        limits{.vocabulary = runner_.network().vocabulary(),
               .max_context = options.max_context,
               .cache_tokens = 0} {
    constexpr std::int64_t kMostPages = 1 << 22;
    const std::int64_t affordable = affordable_pages(0);
    const std::int64_t pages = options.cache_tokens
                                   ? pages_for(*options.cache_tokens)
                                   : std::clamp<std::int64_t>(affordable / 2, 1, kMostPages);
    if (pages > affordable) {
      throw ArgumentError(fmt::format(
          "Model: there is too little memory for a cache of {} tokens, and enough for {}",
          pages * kPageTokens, affordable * kPageTokens));
    }
    limits.cache_tokens = pages * kPageTokens;
    if (options.cache_tokens) grow(pages);
  }

  // These three take the lock as it is held, and let go of it while they wait.

  void advance(std::unique_lock<std::mutex>& lock) {
    if (is_stepping_ || others_waiting_ > 0) {
      changed_.wait(lock);
      return;
    }
    grow_if_wanted(lock);
    const std::vector<Chunk> chunks = scheduler.plan();
    runner_.stage(chunks);
    {
      const Turn turn(*this, lock);
      runner_.run();
    }
    std::int64_t output = 0;
    for (const Chunk& chunk : chunks) {
      Sequence& sequence = *chunk.sequence;
      if (!sequence.is_finished()) sequence.cached += chunk.count;
      for (std::int64_t i = 0; i < chunk.outputs; ++i) record(sequence, runner_.output(output++));
    }
  }

  // Returns the old weights.
  ModelWeights update_weights(ModelWeights weights, std::unique_lock<std::mutex>& lock) {
    wait_between_steps(lock);
    const Network& network = runner_.network();
    check_same_sizes(weights, network.weights.embedding, network.weights.layers.size());
    check_model(weights, network.options);
    scheduler.evict_all();
    return runner_.swap_weights(std::move(weights));
  }

  // Pages get a new owner only as a step is planned, so this overwrites nothing of another's.
  void repeat_last_step(int times, std::unique_lock<std::mutex>& lock) {
    wait_between_steps(lock);
    runner_.run(times);
  }

 private:
  // No new step starts meanwhile.
  void wait_between_steps(std::unique_lock<std::mutex>& lock) {
    ++others_waiting_;
    changed_.wait(lock, [&] { return !is_stepping_; });
    --others_waiting_;
    changed_.notify_all();
  }

  // The time for which the device works, and the lock is free.
  class Turn {
   public:
    Turn(Engine& engine, std::unique_lock<std::mutex>& lock) : engine_(engine), lock_(lock) {
      engine.is_stepping_ = true;
      lock.unlock();
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      lock_.lock();
      engine_.is_stepping_ = false;
      engine_.changed_.notify_all();
    }

   private:
    Engine& engine_;
    std::unique_lock<std::mutex>& lock_;
  };

  void grow(std::int64_t pages) {
    runner_.grow_caches(pages);
    scheduler.grow(pages);
  }

  // Others may have taken memory since the limit was set. Then the sequences wait instead.
  void grow_if_wanted(std::unique_lock<std::mutex>& lock) {
    const auto [wanted, needed] = scheduler.demand();
    const std::int64_t pages = scheduler.pages();
    const std::int64_t most = pages_for(limits.cache_tokens);
    if (pages >= std::min(wanted, most)) return;
    std::int64_t target = std::min(std::max(wanted, 2 * pages), most);
    std::int64_t spare = 0;
    {
      const Turn turn(*this, lock);
      spare = affordable_pages(target) / 2;
    }
    if (target - pages > spare) target = std::max(needed, spare > pages ? pages + spare : pages);
    if (target > pages) grow(target);
  }

  // Ranks take the least, so that they all plan the same steps.
  [[nodiscard]] std::int64_t affordable_pages(std::int64_t wanted) const {
    const Network& network = runner_.network();
    const auto pages =
        static_cast<std::int64_t>(free_memory(network.block.device()) / runner_.page_bytes());
    return network.options.ranks ? network.options.ranks->agree(wanted, pages) : pages;
  }

  void record(Sequence& sequence, const Runner::Output& output) {
    if (sequence.is_finished()) return;
    Request& request = sequence.request;
    Generation& result = sequence.result;
    const bool is_new = sequence.next() == std::ssize(request.tokens);
    if (is_new && !request.keeps_logits && std::isnan(output.drawn_logprob)) {
      scheduler.finish(sequence, Finish::kNan);
      return;
    }
    if (request.keeps_logits)
      sequence.logits.insert(sequence.logits.end(), output.logits.begin(), output.logits.end());
    result.logprobs.push_back(is_new ? output.drawn_logprob : output.given_logprob);
    result.tokens.push_back(output.drawn);
    sequence.has_changed = true;
    if (is_new) request.tokens.push_back(output.drawn);
    if (is_new && std::ranges::find(request.stop, output.drawn) != request.stop.end())
      scheduler.finish(sequence, Finish::kStop);
    if (sequence.next() == sequence.end) scheduler.finish(sequence, Finish::kLength);
  }

  Runner runner_;
  std::condition_variable changed_;
  bool is_stepping_ = false;
  int others_waiting_ = 0;

 public:
  /// Guards the scheduler, all sequences, and the runner between steps.
  std::mutex mutex;
  Scheduler scheduler;
  RequestLimits limits;
};

}  // namespace model

Job::Job(std::shared_ptr<model::Engine> engine,
         std::vector<std::shared_ptr<model::Sequence>> sequences)
    : engine_(std::move(engine)), sequences_(std::move(sequences)) {}

Job::~Job() {
  for (std::size_t request = unfinished_; request < sequences_.size(); ++request) cancel(request);
}

bool Job::advance() {
  std::unique_lock lock(engine_->mutex);
  while (unfinished_ < sequences_.size() && sequences_[unfinished_]->is_finished()) ++unfinished_;
  if (unfinished_ == sequences_.size()) return false;
  engine_->advance(lock);
  return true;
}

Generation Job::result(std::size_t request, std::size_t skipped) const {
  const std::scoped_lock lock(engine_->mutex);
  const Generation& whole = sequences_.at(request)->result;
  const auto rest = [&](const auto& values) {
    return std::vector(
        values.begin() + static_cast<std::ptrdiff_t>(std::min(skipped, values.size())),
        values.end());
  };
  return {.tokens = rest(whole.tokens), .logprobs = rest(whole.logprobs), .finish = whole.finish};
}

std::vector<std::size_t> Job::changed() {
  const std::scoped_lock lock(engine_->mutex);
  std::vector<std::size_t> requests;
  for (std::size_t request = 0; request < sequences_.size(); ++request) {
    if (std::exchange(sequences_[request]->has_changed, false)) requests.push_back(request);
  }
  return requests;
}

std::vector<float> Job::take_logits(std::size_t request) {
  const std::scoped_lock lock(engine_->mutex);
  return std::exchange(sequences_.at(request)->logits, {});
}

Job::Progress Job::progress() const {
  const std::scoped_lock lock(engine_->mutex);
  Progress progress;
  for (const auto& sequence : sequences_) {
    progress.total += sequence->end;
    progress.done += sequence->is_finished() ? sequence->end : sequence->cached;
  }
  return progress;
}

void Job::cancel(std::size_t request) {
  const std::scoped_lock lock(engine_->mutex);
  engine_->scheduler.finish(*sequences_.at(request), Finish::kCancelled);
}

Model::Model(ModelWeights weights, const ModelOptions& options) {
  const model::StepShape largest = model::largest_step(weights, options);
  engine_ = std::make_shared<model::Engine>(std::move(weights), options, largest);
}

Job Model::submit(std::vector<Request> requests) const {
  std::vector<std::shared_ptr<model::Sequence>> sequences;
  for (Request& request : requests) {
    const std::string name =
        requests.size() == 1 ? "the prompt" : fmt::format("prompt {}", sequences.size());
    const std::int64_t end = model::checked_end(request, engine_->limits, name);
    const std::int64_t first = request.scored_from.value_or(std::ssize(request.tokens));
    model::Sequence sequence{.request = std::move(request), .first = first, .end = end};
    if (sequence.request.keeps_logits)
      sequence.logits.reserve((end - first) * engine_->limits.vocabulary);
    if (first == end) sequence.result.finish = Finish::kLength;
    sequences.push_back(std::make_shared<model::Sequence>(std::move(sequence)));
  }
  Job job(engine_, sequences);
  const std::scoped_lock lock(engine_->mutex);
  for (const auto& sequence : sequences) {
    if (!sequence->is_finished()) engine_->scheduler.add(sequence);
  }
  return job;
}

std::vector<Generation> Model::generate(std::vector<Request> requests) const {
  Job job = submit(std::move(requests));
  while (job.advance()) {
  }
  std::vector<Generation> results;
  results.reserve(job.sequences_.size());
  for (std::size_t request = 0; request < job.sequences_.size(); ++request)
    results.push_back(job.result(request));
  return results;
}

std::vector<float> Model::score(std::vector<Token> tokens) const {
  return generate({{.tokens = std::move(tokens), .scored_from = 1}})[0].logprobs;
}

std::vector<float> Model::logits(std::vector<Token> tokens) const {
  Job job = submit(
      {{.tokens = std::move(tokens), .max_tokens = 1, .scored_from = 1, .keeps_logits = true}});
  while (job.advance()) {
  }
  return job.take_logits(0);
}

void Model::update_weights(ModelWeights weights) const {
  std::unique_lock lock(engine_->mutex);
  // The old ones are freed after the lock, as their owner may need one of its own.
  weights = engine_->update_weights(weights, lock);
}

void Model::repeat_last_step(int times) const {
  std::unique_lock lock(engine_->mutex);
  engine_->repeat_last_step(times, lock);
}

std::int64_t Model::pages_in_use() const {
  const std::scoped_lock lock(engine_->mutex);
  return engine_->scheduler.pages_in_use();
}

}  // namespace tilewright
