// Lets the program end while daemon threads are in calls.
//
// Once the interpreter is finalizing, Python before 3.14 ends a thread that asks for the GIL by
// unwinding its stack. In C++ that drops references without the GIL, or aborts. So such a thread is
// parked until the process ends, as later Pythons do themselves.
#pragma once

#include <cxxabi.h>

namespace tilewright::python {

[[noreturn]] void park_thread();

/// For work that may run Python code, which can let go of the GIL at any line.
template <class Work>
auto park_if_ended(const Work& work) {
  try {
    return work();
  } catch (const abi::__forced_unwind&) {
    park_thread();
  }
}

/// Covers the destructors that take the GIL back, where unwinding calls std::terminate. PyTorch has
/// some too, which run when a result is allocated or freed.
void park_instead_of_terminating();

}  // namespace tilewright::python
