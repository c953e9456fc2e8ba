#include "recent_call.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "ops/dispatcher.h"
#include "tilewright/device.h"

namespace tilewright::python {
namespace {

constexpr int kSlotBits = 10;
// Beyond this, planning is little of a call's time. It also bounds the workspace that a slot keeps.
constexpr std::int64_t kMaxBytes = 64 << 10;

}  // namespace

struct RecentCall::Entry {
  // One of the bound call's pointers, and where it is in which tensor.
  struct Pointer {
    const std::byte** address;
    std::size_t tensor;
    std::ptrdiff_t offset;
  };

  std::vector<std::uint64_t> signature;
  std::size_t input_words = 0;
  std::vector<Spec> results;
  std::optional<DeviceBuffer> workspace;
  BoundCall bound;
  std::vector<Pointer> pointers;
};

struct RecentCall::Slot {
  std::unique_ptr<Entry> entry;
  // The hash of the last signature that wasn't found here.
  std::uint64_t missed = 0;
  // That of one whose workspace was too large to keep. Binding it again would take cold memory.
  std::uint64_t too_large = 0;
};

RecentCall::Slot& RecentCall::slot_for(const Signature& inputs) {
  // Never destroyed, as other threads may still be in calls while the process exits.
  static auto* const slots = new std::array<Slot, 1 << kSlotBits>;
  return (*slots)[inputs.hash() >> (64 - kSlotBits)];
}

// The entry leaves its slot meanwhile, so no other thread aims it elsewhere.
RecentCall::RecentCall(const Signature& inputs)
    : slot_(slot_for(inputs)), input_words_(inputs.words().size()) {
  const Entry* found = slot_.entry.get();
  if (inputs.is_whole() && found != nullptr &&
      std::ranges::equal(std::span(found->signature).first(found->input_words), inputs.words())) {
    entry_ = std::move(slot_.entry);
  }
}

RecentCall::~RecentCall() {
  if (entry_ && (!entry_->workspace || entry_->workspace->size() <= kMaxBytes))
    slot_.entry = std::move(entry_);
}

std::span<const Spec> RecentCall::results() const {
  return entry_ ? entry_->results : std::span<const Spec>();
}

const BoundCall* RecentCall::aim_at(const Signature& whole) {
  if (!entry_ || !whole.is_whole() || !std::ranges::equal(entry_->signature, whole.words()))
    return nullptr;
  for (const auto& [address, tensor, offset] : entry_->pointers)
    *address = whole.places()[tensor].data + offset;
  return &entry_->bound;
}

const BoundCall* RecentCall::bind_if_repeated(const Signature& whole, const Call& call,
                                              std::span<const MutableTensor> outputs) {
  const auto is_small = [](const Tensor& y) { return y.size() * size_of(y.dtype()) <= kMaxBytes; };
  if (!whole.is_whole() || !std::ranges::all_of(outputs, is_small) ||
      slot_.too_large == whole.hash() ||
      std::exchange(slot_.missed, whole.hash()) != whole.hash()) {
    return nullptr;
  }
  auto entry = std::make_unique<Entry>();
  entry->signature.assign(whole.words().begin(), whole.words().end());
  entry->input_words = input_words_;
  entry->results.assign(call.results().begin(), call.results().end());
  entry->bound = call.bind(outputs, {.host_workspace = [&](std::size_t bytes) {
                             return entry->workspace.emplace(bytes, Device::cpu()).data();
                           }});
  if (entry->workspace && entry->workspace->size() > kMaxBytes) slot_.too_large = whole.hash();
  const std::span places = whole.places();
  for (const std::byte** address : Dispatcher::addresses_of(entry->bound)) {
    const auto at = reinterpret_cast<std::intptr_t>(*address);
    const auto place = std::ranges::find_if(
        places, [&](const auto& each) { return each.extent.meets({.first = at, .last = at}); });
    if (place == places.end()) continue;  // It is in the workspace.
    entry->pointers.push_back({.address = address,
                               .tensor = static_cast<std::size_t>(place - places.begin()),
                               .offset = *address - place->data});
  }
  entry_ = std::move(entry);
  return &entry_->bound;
}

}  // namespace tilewright::python
