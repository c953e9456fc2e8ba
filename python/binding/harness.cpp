// What the demo, the benchmark and the tests need beyond the public API.

#include "cpu/runtime/harness.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "cuda/runtime/harness.h"
#include "execution.h"
#include "tensors.h"
#include "tilewright/error.h"

namespace tilewright::python {
namespace {

using Bytes = nb::ndarray<std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

std::size_t common_size(std::size_t target, std::size_t source) {
  if (target != source) throw ArgumentError("a copy's source and target must have one size");
  return target;
}

std::vector<double> time_graph(const nb::callable& enqueue, int replays) {
  return cuda::time_graph(
      [&](void* stream) {
        DeviceArray::stream = stream;
        const std::unique_ptr<void*, void (*)(void**)> restore(
            &DeviceArray::stream, [](void** current) { *current = nullptr; });
        enqueue();
      },
      replays);
}

const std::map<std::string, bool Techniques::*>& techniques() {
  static const std::map<std::string, bool Techniques::*> members = {
      {"l2_tiles", &Techniques::l2_tiles},
      {"serpentine", &Techniques::serpentine},
      {"stagger", &Techniques::stagger},
      {"shrink_tiles", &Techniques::shrink_tiles},
      {"split_k", &Techniques::split_k},
      {"atomics", &Techniques::atomics},
      {"resident", &Techniques::resident},
      {"multicast", &Techniques::multicast},
      {"fuse_gate", &Techniques::fuse_gate},
      {"merge_axes", &Techniques::merge_axes},
      {"loads_first", &Techniques::loads_first},
      {"stream_results", &Techniques::stream_results},
      {"plain_copy", &Techniques::plain_copy},
      {"n_last", &Techniques::n_last},
      {"gather", &Techniques::gather},
      {"small_path", &Techniques::small_path},
      {"avoid_conflicts", &Techniques::avoid_conflicts},
      {"transpose_inputs", &Techniques::transpose_inputs},
      {"hoist", &Techniques::hoist},
      {"on_chip_tables", &Techniques::on_chip_tables}};
  return members;
}

std::map<std::string, bool> techniques_of(std::string_view target) {
  const Platform platform = platform_named(target);
  std::map<std::string, bool> allowed;
  for (const auto& [name, member] : techniques()) allowed[name] = platform.techniques.*member;
  return allowed;
}

void flip_technique(const std::optional<std::string>& name) {
  flipped_technique = name ? techniques().at(*name) : nullptr;
}

}  // namespace

void bind_harness(nb::module_& module) {
  nb::class_<DeviceArray>(module, "DeviceArray", nb::dynamic_attr())
      .def(nb::init<const Spec&, int>(), nb::arg(), nb::arg() = 0)
      .def_prop_ro("device",
                   [](const DeviceArray& self) { return to_string(self.memory.device()); })
      .def_ro("spec", &DeviceArray::spec)
      .def_prop_ro("mT", &DeviceArray::transposed)
      .def("upload",
           [](const DeviceArray& self, const Bytes& source) {
             cuda::transfer(self.memory.data(), source.data(),
                            common_size(self.bytes(), source.size()), self.memory.device().index);
           })
      .def("download", [](const DeviceArray& self, const Bytes& target) {
        cuda::transfer(target.data(), self.memory.data(), common_size(target.size(), self.bytes()),
                       self.memory.device().index);
      });
  module.def("stream_copy", [](const DeviceArray& target, const DeviceArray& source) {
    cuda::stream_copy(target.memory.data(), source.memory.data(),
                      common_size(target.bytes(), source.bytes()), DeviceArray::stream);
  });
  module.def("stream_copy", [](const Bytes& target, const Bytes& source) {
    cpu::stream_copy(target.data(), source.data(), common_size(target.size(), source.size()));
  });
  module.def("time_graph", time_graph);
  module.def("techniques_of", techniques_of);
  module.def("flip_technique", flip_technique, nb::arg().none());
}

}  // namespace tilewright::python
