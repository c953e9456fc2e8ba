// tilewright._core, and its parts that no operator family owns.

#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "bindings.h"
#include "core/fractal.h"
#include "execution.h"
#include "plan/ascend/chip.h"
#include "shutdown.h"
#include "tilewright/tilewright.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

void bind_spec(nb::module_& module) {
  nb::class_<Spec>(module, "Spec", "The shape and dtype of a tensor: all that `plan` needs of it.")
      .def(
          "__init__",
          [](Spec* self, const std::vector<std::int64_t>& shape, nb::handle dtype) {
            const Tensor checked(nullptr, to_dtype(dtype), Dims(shape));
            new (self) Spec{.shape = checked.shape(), .dtype = checked.dtype()};
          },
          "shape"_a, "dtype"_a)
      .def_prop_ro("shape", [](const Spec& spec) { return to_tuple(spec.shape); })
      .def_prop_ro("dtype", [](const Spec& spec) { return name_of(spec.dtype); })
      .def(
          "__eq__", [](const Spec& self, const Spec& other) { return self == other; },
          nb::is_operator())
      .def("__hash__", [](const Spec& spec) { return nb::hash(to_tuple(spec.shape)); })
      .def("__repr__", [](const Spec& spec) {
        return fmt::format("Spec({}, '{}')", to_string(spec.shape), name_of(spec.dtype));
      });
}

void bind_plan(nb::module_& module) {
  const auto explain = [](const Plan& plan) { return to_string(plan); };
  nb::class_<Plan>(module, "Plan", "How a call is carried out. `str(plan)` explains it.")
      .def_ro("op", &Plan::op)
      .def_ro("target", &Plan::target)
      .def_ro("strategy", &Plan::strategy)
      .def_ro("reason", &Plan::reason, "Why this strategy won.")
      .def_ro("tier", &Plan::tier, "1 if the result is strict, 2 if it is approximate.")
      .def_ro("cores", &Plan::cores, "The threads or multiprocessors that have work.")
      .def_ro("workspace", &Plan::workspace, "Bytes of scratch memory on the device.")
      .def_prop_ro(
          "shape", [](const Plan& plan) { return to_tuple(plan.shape); },
          "The shape that is left after merging axes.")
      .def_prop_ro(
          "buffers", [](const Plan& plan) { return to_dict(plan.buffers); },
          "Bytes that a core holds in each on-chip memory.")
      .def_prop_ro(
          "tiling", [](const Plan& plan) { return to_dict(plan.tiling); },
          "The operator family's own fields.")
      .def(
          "to_dict",
          [](const Plan& plan) {
            return nb::module_::import_("json").attr("loads")(to_json(plan));
          },
          "All of the above, as plain values.")
      .def(
          "cube_tiling_bytes",
          [](const Plan& plan) {
            const std::vector<std::byte> bytes = cube_tiling_bytes(plan);
            return nb::bytes(bytes.data(), bytes.size());
          },
          "The TCubeTiling of a product on a 910 part, as 50 little-endian int32.")
      .def("__str__", explain)
      .def("__repr__", explain);

  nb::class_<Schedule>(module, "Schedule")
      .def_ro("rows_are", &Schedule::rows_are)
      .def_ro("columns_are", &Schedule::columns_are)
      .def_ro("rows", &Schedule::rows)
      .def_ro("columns", &Schedule::columns)
      .def_ro("workers", &Schedule::workers)
      .def_prop_ro("dealing",
                   [](const Schedule& schedule) {
                     return std::array{"in_runs", "in_turn", "on_demand"}.at(
                         static_cast<int>(schedule.dealing));
                   })
      .def("places", [](const Schedule& schedule, std::vector<std::int64_t> tiles) {
        if (schedule.place) std::ranges::transform(tiles, tiles.begin(), schedule.place);
        return tiles;
      });
  module.def("schedule_of", [](const Plan& plan) { return plan.schedule; });
  module.def("capacity_of", [](std::string_view target, std::string_view memory) {
    const Platform platform = platform_named(target);
    if (platform.is_ascend()) return ascend::capacity_of(memory, platform);
    return memory == "l1" || memory == "registers" ? platform.near_bytes : platform.on_chip_bytes;
  });

  nb::class_<PlanRequest>(module, "PlanRequest")
      .def(nb::init<std::optional<std::string>, nb::object, bool, Plan::Fields>(),
           "target"_a.none(), "out"_a.none(), "for_triton"_a = false, "pins"_a = Plan::Fields())
      .def_ro("out", &PlanRequest::out)
      .def(
          "with_out",
          [](PlanRequest request, nb::object out) {
            request.out = std::move(out);
            return request;
          },
          "out"_a.none());
  module.def("ascend_chip", [](std::string_view name) {
    const std::optional<Platform> platform = ascend::find_platform(name);
    if (!platform)
      throw ArgumentError(
          fmt::format("target must be one of {}, got \"{}\"", ascend::platform_names(), name));
    return std::pair(ascend::soc_name(*platform), platform->ascend.architecture);
  });
}

Comparison compare(nb::handle actual, nb::handle expected, nb::handle tier, nb::handle atol,
                   nb::handle standard) {
  static constexpr std::array<std::string_view, 2> kStandards = {"tight", "cann"};
  Invocation in("compare");
  const Tensor result = in.tensor("actual", actual);
  const Tensor reference = in.tensor("expected", expected);
  const CompareOptions options{
      .tier = static_cast<int>(in.integer("tier", tier)),
      .atol = in.tensor("atol", atol),
      .standard = in.choice<CompareStandard>("standard", standard, kStandards)};
  in.require_data();
  const nb::gil_scoped_release released;
  return tilewright::compare(result, reference, options);
}

void bind_compare(nb::module_& module) {
  nb::class_<Comparison>(module, "Comparison", "The verdict of `compare`. It is true if it passed.")
      .def_ro("passed", &Comparison::passed)
      .def_ro("mere", &Comparison::mere, "The mean relative error.")
      .def_ro("mare", &Comparison::mare, "The largest relative error.")
      .def_ro("max_abs_error", &Comparison::max_abs_error)
      .def_ro("max_ulp_error", &Comparison::max_ulp_error, "In steps of the result's dtype.")
      .def_ro("special_mismatches", &Comparison::special_mismatches,
              "Elements where NaNs and infinities don't coincide.")
      .def_prop_ro(
          "worst_index", [](const Comparison& self) { return to_tuple(self.worst_index); },
          "The element that counts most against passing.")
      .def_ro("worst_actual", &Comparison::worst_actual)
      .def_ro("worst_expected", &Comparison::worst_expected)
      .def_ro("criterion", &Comparison::criterion, "The rule that was applied, in words.")
      .def("__bool__", [](const Comparison& self) { return self.passed; })
      .def("__repr__", [](const Comparison& self) { return to_string(self); });
  define(module, "compare", compare, std::make_index_sequence<5>());
}

void bind_all(nb::module_& module) {
  nb::set_leak_warnings(false);  // A Spec or a Plan in some cache may outlive the interpreter.
  park_instead_of_terminating();
  module.attr("__version__") = TILEWRIGHT_VERSION;
  const nb::exception<ArgumentError> argument_error(module, "ArgumentError", PyExc_ValueError);
  argument_error.doc() = "A call that breaks an operator's contract. No output has been written.";
  const nb::exception<DeviceError> device_error(module, "DeviceError", PyExc_RuntimeError);
  device_error.doc() = "A device that is missing, or that refused the work.";

  module.def("set_num_threads", set_num_threads, "n"_a,
             "Set how many threads a CPU call may use. Results don't depend on it.");
  module.def("get_num_threads", get_num_threads,
             "The value last set, or else OMP_NUM_THREADS, or else the CPUs that may be used.");
  module.def("instruction_sets", instruction_sets,
             "The CPU's instruction sets that calls can use, best first.");
  module.def("get_instruction_set", get_instruction_set, "The one last set, or else the best.");
  module.def("set_instruction_set", set_instruction_set, "name"_a,
             "Make later CPU calls use one of `instruction_sets()`. No call may be running.");
  module.def("cuda_device_count", cuda_device_count,
             "The number of usable GPUs: 0 without a driver, or in a build without CUDA.");
  module.attr("FRACTAL_ROWS") = kFractalRows;
  module.attr("FRACTAL_ROW_BYTES") = kFractalRowBytes;
  bind_spec(module);
  bind_plan(module);
  bind_compare(module);
  bind_operators(module);
  bind_weights(module);
  bind_attention(module);
  bind_model(module);
  bind_ascend(module);
  bind_harness(module);
}

}  // namespace
}  // namespace tilewright::python

NB_MODULE(_core, module) { tilewright::python::bind_all(module); }  // NOLINT
