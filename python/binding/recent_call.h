// Small CPU calls that come again and again, as a decoder's do, are checked and planned only once.
// The second call with one signature is bound, and later ones aim that at their own tensors.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "signature.h"
#include "tilewright/call.h"

namespace tilewright::python {

/// One slot of a table, which a call holds while it runs. Creating and destroying one needs the
/// GIL.
class RecentCall {
 public:
  /// `inputs` has all but the outputs.
  explicit RecentCall(const Signature& inputs);
  RecentCall(const RecentCall&) = delete;
  RecentCall& operator=(const RecentCall&) = delete;
  ~RecentCall();

  /// Those of an earlier call with these inputs, which were therefore valid. Or else none.
  [[nodiscard]] std::span<const Spec> results() const;

  /// `whole` has the outputs too. Returns null if no bound call has that signature.
  const BoundCall* aim_at(const Signature& whole);

  /// Binds the call if it is small and has just been seen before. Otherwise returns null.
  const BoundCall* bind_if_repeated(const Signature& whole, const Call& call,
                                    std::span<const MutableTensor> outputs);

 private:
  struct Entry;
  struct Slot;

  static Slot& slot_for(const Signature& inputs);

  Slot& slot_;
  std::size_t input_words_;
  std::unique_ptr<Entry> entry_;
};

}  // namespace tilewright::python
