#include "shutdown.h"

#include <Python.h>
#include <unistd.h>

#include <exception>

namespace tilewright::python {

void park_thread() {
  while (true) pause();
}

void park_instead_of_terminating() {
  static const std::terminate_handler previous = std::set_terminate([] {
    const bool is_main_thread = gettid() == getpid();
    if (Py_IsInitialized() == 0 && !is_main_thread && !std::current_exception()) park_thread();
    previous();
  });
}

}  // namespace tilewright::python
