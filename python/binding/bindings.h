// Each file adds its part of tilewright._core.
#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <utility>

#include "shutdown.h"

namespace tilewright::python {

/// Binds a function of positional objects, any of which may be None.
template <class Result, class... Handles>
void define(nanobind::module_& module, const char* name,
            std::function<Result(Handles...)> function) {
  const auto guarded = [function = std::move(function)](Handles... arguments) {
    return park_if_ended([&] { return function(arguments...); });
  };
  module.def(name, guarded, (static_cast<void>(Handles()), nanobind::arg().none())...);
}

template <class Result, class... Handles>
void define(nanobind::module_& module, const char* name, Result (*function)(Handles...)) {
  define(module, name, std::function(function));
}

void bind_quant(nanobind::module_& module);
void bind_reduce(nanobind::module_& module);
void bind_norm(nanobind::module_& module);
void bind_matmul(nanobind::module_& module);
void bind_layout(nanobind::module_& module);
void bind_elementwise(nanobind::module_& module);
void bind_ascend(nanobind::module_& module);
void bind_harness(nanobind::module_& module);

}  // namespace tilewright::python
