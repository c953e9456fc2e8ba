// Each file adds its part of tilewright._core.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <utility>

#include "shutdown.h"

namespace tilewright::python {

/// Binds a function of positional objects, any of which may be None.
template <class Function, std::size_t... kIndex>
void define(nanobind::module_& module, const char* name, Function function,
            std::index_sequence<kIndex...> /*arguments*/) {
  const auto guarded =
      [function](std::conditional_t<true, nanobind::handle, decltype(kIndex)>... given) {
        return park_if_ended([&] { return function(given...); });
      };
  module.def(name, guarded, (static_cast<void>(kIndex), nanobind::arg().none())...);
}

/// kCall takes an array of kCount arguments.
template <auto kCall, std::size_t kCount>
void define_operator(nanobind::module_& module, const char* name) {
  define(
      module, name, [](auto... given) { return kCall(std::array{given.ptr()...}.data()); },
      std::make_index_sequence<kCount>());
}

/// It is generated, by python/codegen/binding.py.
void bind_operators(nanobind::module_& module);
void bind_weights(nanobind::module_& module);
void bind_attention(nanobind::module_& module);
void bind_model(nanobind::module_& module);
void bind_ascend(nanobind::module_& module);
void bind_harness(nanobind::module_& module);

}  // namespace tilewright::python
