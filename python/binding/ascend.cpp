// The checker, and what a replay takes and gives.

#include "tilewright/ascend.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "execution.h"

namespace tilewright::python {

void bind_ascend(nb::module_& module) {
  using namespace nb::literals;
  const nb::exception<ReplayError> error(module, "ReplayError", PyExc_RuntimeError);
  error.doc() = "An Ascend plan that can't be carried out. The outputs may be partly written.";

  module.def("plan_from_json", plan_from_json);
  module.def("check", [](const Plan& plan) {
    std::vector<std::pair<std::string, std::string>> found;
    for (const Violation& violation : check_plan(plan))
      found.emplace_back(violation.rule, violation.message);
    return found;
  });

  nb::class_<ReplayRequest>(module, "ReplayRequest")
      .def(nb::init<std::string, std::optional<Plan>>(), "target"_a, "plan"_a.none())
      .def_ro("plan", &ReplayRequest::plan)
      .def_prop_ro("report", [](const ReplayRequest& request) {
        const ReplayReport& report = request.report;
        nb::dict bursts;
        for (std::size_t power = 0; power < report.bursts.size(); ++power) {
          if (report.bursts[power] > 0)
            bursts[nb::int_(std::int64_t{1} << power)] = report.bursts[power];
        }
        nb::dict fields;
        fields["bytes_loaded"] = report.bytes_loaded;
        fields["bytes_stored"] = report.bytes_stored;
        fields["copy_instructions"] = report.copy_instructions;
        fields["scalar_accesses"] = report.scalar_accesses;
        fields["bursts"] = bursts;
        fields["shortest_burst"] = report.shortest_burst;
        fields["mean_burst"] = report.mean_burst;
        fields["longest_burst"] = report.longest_burst;
        fields["buffer_peaks"] = to_dict(report.buffer_peaks);
        fields["core_bytes"] = report.core_bytes;
        fields["balance"] = report.balance;
        return fields;
      });
}

}  // namespace tilewright::python
