#include "execution.h"

#include <fmt/format.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "cpu/backend.h"
#include "cpu/runtime/openmp.h"
#include "outputs.h"
#include "recent_call.h"

namespace tilewright::python {
namespace {

// A call that touches less is over before another thread could use the GIL.
constexpr double kBriefBytes = 4096;

// PyGILState_Ensure isn't safe once the interpreter is gone, but restoring a saved state is.
struct RestoreThread {
  void operator()(PyThreadState* state) const { PyEval_RestoreThread(state); }
};
using ReleasedGil = std::unique_ptr<PyThreadState, RestoreThread>;

Platform with_flip(Platform platform) {
  if (flipped_technique != nullptr)
    platform.techniques.*flipped_technique = !(platform.techniques.*flipped_technique);
  return platform;
}

// None stands for each output that is to be allocated.
std::vector<nb::object> given_outputs(const Invocation& in, nb::handle out, std::size_t count) {
  std::vector<nb::object> objects;
  objects.reserve(count);
  if (!out.is_none() && (nb::isinstance<nb::tuple>(out) || nb::isinstance<nb::list>(out))) {
    for (const nb::handle item : out) objects.push_back(nb::borrow(item));
  } else {
    objects.assign(out.is_none() ? count : 1, nb::borrow(out));
  }
  if (objects.size() != count) {
    in.fail(fmt::format("out must have {} tensor{}, one for each result, got {}", count,
                        count == 1 ? "" : "s", objects.size()));
  }
  return objects;
}

struct Outputs {
  Outputs(Invocation& in, nb::handle out, std::span<const Spec> results) {
    in.require_data();
    in.refuse_gradients(results);
    objects = given_outputs(in, out, results.size());
    if (!out.is_none()) announce_writes(objects);
    views.reserve(results.size());
    for (nb::object& object : objects) {
      const bool is_fresh = object.is_none();
      if (is_fresh) object = allocate(in.first(), results[views.size()]);
      views.push_back(in.output(object, is_fresh));
    }
    in.require_data();
  }

  nb::object release() {
    if (objects.empty()) return nb::none();
    if (objects.size() == 1) return std::move(objects.front());
    auto tuple = nb::steal(PyTuple_New(std::ssize(objects)));
    if (!tuple.is_valid()) throw nb::python_error();
    Py_ssize_t index = 0;
    for (nb::object& object : objects)
      PyTuple_SetItem(tuple.ptr(), index++, object.release().ptr());
    return tuple;
  }

  std::vector<nb::object> objects;
  std::vector<MutableTensor> views;
};

nb::object plan(Invocation& in, const Call& call, const PlanRequest& request) {
  const std::span<const Spec> results = call.results();
  std::vector<MutableTensor> outputs;
  for (const nb::object& object : given_outputs(in, request.out, results.size())) {
    const Spec& spec = results[outputs.size()];
    outputs.push_back(object.is_none() ? MutableTensor(nullptr, spec.dtype, spec.shape)
                                       : in.output(object));
  }
  const bool own = !request.target || (*request.target == "cuda" && in.device() != Device::cpu());
  Platform platform = own ? platform_of(in.device()) : platform_named(*request.target);
  if (!platform.is_ascend() && (request.for_triton || !request.pins.empty()))
    in.fail(fmt::format("pin and route are for Ascend chips, but the target is {}", platform.name));
  platform.ascend.for_triton = request.for_triton;
  platform.ascend.pins = request.pins;
  return nb::make_tuple(call.plan(with_flip(platform), outputs),
                        std::vector(results.begin(), results.end()));
}

nb::object replay(Invocation& in, const Call& call, ReplayRequest& request) {
  Outputs outputs(in, nb::none(), call.results());
  const Platform platform = platform_named(request.target);
  if (!platform.is_ascend())
    in.fail(fmt::format("a replay's target must be an Ascend chip, got \"{}\"", request.target));
  if (!request.plan) request.plan = call.plan(platform, outputs.views);
  {
    const ReleasedGil released(PyEval_SaveThread());
    request.report = tilewright::replay(call, outputs.views, *request.plan);
  }
  return outputs.release();
}

void run(Invocation& in, const Call& call, std::span<const MutableTensor> outputs) {
  ReleasedGil released;
  // The framework's allocator reuses the workspace only after the stream's work.
  const auto lend = [&](std::size_t bytes) {
    released.reset();
    const Tensor memory = in.output(in.keep(lend_workspace(in.first(), bytes)), /*is_fresh=*/true);
    released.reset(PyEval_SaveThread());
    return const_cast<std::byte*>(memory.data());  // NOLINT(*-const-cast)
  };
  std::optional<Platform> platform;
  if (flipped_technique != nullptr) platform = with_flip(platform_of(in.device()));
  const Context context{.stream = current_stream(in.first().object, in.device()),
                        .workspace = lend,
                        .platform = platform ? &*platform : nullptr};
  released.reset(PyEval_SaveThread());
  call.run(outputs, context);
}

void launch(const BoundCall& bound, const Signature& signature) {
  const ReleasedGil released(signature.bytes() < kBriefBytes ? nullptr : PyEval_SaveThread());
  bound.launch();
}

}  // namespace

nb::object execute_signed(Invocation& in, const Prepare& prepare, nb::handle out,
                          Signature& signature) {
  if (!out.is_none() && nb::inst_check(out)) {
    if (nb::isinstance<PlanRequest>(out))
      return plan(in, *prepare(), nb::cast<const PlanRequest&>(out));
    if (nb::isinstance<ReplayRequest>(out))
      return replay(in, *prepare(), nb::cast<ReplayRequest&>(out));
  }
  signature.add(cpu::recent_threads());
  RecentCall recent(signature);
  std::unique_ptr<Call> call = recent.results().empty() ? prepare() : nullptr;
  Outputs outputs(in, out, call ? call->results() : recent.results());
  for (const Tensor& output : outputs.views) signature.add(output);

  const cpu::OpenMpScope threads(is_from_pytorch(in.first().object));
  const bool is_usual = flipped_technique == nullptr;
  const BoundCall* bound = is_usual ? recent.aim_at(signature) : nullptr;
  if (bound == nullptr && !call) call = prepare();
  if (bound == nullptr && is_usual)
    bound = recent.bind_if_repeated(signature, *call, outputs.views);
  if (bound != nullptr) {
    launch(*bound, signature);
  } else {
    run(in, *call, outputs.views);
  }
  return outputs.release();
}

}  // namespace tilewright::python
