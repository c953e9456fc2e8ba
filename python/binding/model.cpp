// The decoder, for tilewright._model. That keeps the weights alive, and words the errors of users'
// types.

#include "tilewright/model.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "bindings.h"
#include "invocation.h"
#include "outputs.h"

namespace tilewright::python {
namespace {

using namespace nb::literals;

// A matrix's bytes, as a PyTorch tensor.
nb::object as_tensor(const MutableTensor& matrix) {
  const bool is_on_cpu = matrix.device() == Device::cpu();
  const auto row_bytes = static_cast<std::size_t>(matrix.shape()[1] * size_of(matrix.dtype()));
  return nb::ndarray<nb::pytorch, std::uint8_t>(
             const_cast<std::byte*>(matrix.data()),  // NOLINT(*-const-cast): it is mutable.
             {static_cast<std::size_t>(matrix.shape()[0]), row_bytes}, {}, {},
             nb::dtype<std::uint8_t>(),
             is_on_cpu ? nb::device::cpu::value : nb::device::cuda::value,
             is_on_cpu ? 0 : matrix.device().index)
      .cast(nb::rv_policy::reference);
}

// `given` must outlive the model.
std::optional<Ranks> to_ranks(nb::handle given) {
  if (given.is_none()) return std::nullopt;
  const auto edges = [&](const char* name) {
    return nb::cast<Ranks::Edges>(given.attr("share").attr(name));
  };
  return Ranks{
      .rank = nb::cast<std::size_t>(given.attr("rank")),
      .heads = edges("heads"),
      .hidden = edges("hidden"),
      .inner = edges("inner"),
      .vocabulary = edges("vocabulary"),
      .experts = edges("experts"),
      .gather =
          [given](const MutableTensor& matrix, const Ranks::Edges& own, void* stream) {
            const nb::gil_scoped_acquire held;
            given.attr("gather")(as_tensor(matrix), own, reinterpret_cast<std::uintptr_t>(stream));
          },
      .merge =
          [given](const MutableTensor& matrix, void* stream) {
            const nb::gil_scoped_acquire held;
            given.attr("merge")(as_tensor(matrix), reinterpret_cast<std::uintptr_t>(stream));
          },
      .agree =
          [given](std::uint64_t fingerprint, std::int64_t value) {
            const nb::gil_scoped_acquire held;
            return nb::cast<std::int64_t>(given.attr("agree")(fingerprint, value));
          }};
}

// The objects have attributes of the same names as the structs' fields.
class Reader {
 public:
  ModelWeights weights(nb::handle given) {
    std::vector<DecoderLayer> layers;
    for (const nb::handle layer : given.attr("layers")) {
      layers.push_back({.attention_norm = tensor(layer, "attention_norm"),
                        .qkv = projection(layer, "qkv"),
                        .output = projection(layer, "output"),
                        .mlp_norm = tensor(layer, "mlp_norm"),
                        .gate_up = projection(layer, "gate_up"),
                        .down = projection(layer, "down"),
                        .q_norm = optional_tensor(layer, "q_norm"),
                        .k_norm = optional_tensor(layer, "k_norm"),
                        .window = in_.optional_integer("window", layer.attr("window")),
                        .sinks = optional_tensor(layer, "sinks"),
                        .router = projection(layer, "router")});
    }
    return {.embedding = tensor(given, "embedding"),
            .layers = layers,
            .final_norm = tensor(given, "final_norm"),
            .head = projection(given, "head")};
  }

  [[nodiscard]] ModelOptions options(const nb::dict& given) const {
    static constexpr std::array<std::string_view, 3> kActivations = {"silu", "gelu", "gelu_tanh"};
    static constexpr std::array<std::string_view, 2> kPrecisions = {"strict", "fast"};
    static constexpr std::array<std::string_view, 3> kGates = {"first", "second", "even"};
    const auto number = [&](const char* name) { return in_.number(name, given[name]); };
    const auto integer = [&](const char* name) { return in_.integer(name, given[name]); };
    const auto optional = [&](const char* name) { return in_.optional_integer(name, given[name]); };
    return {.heads = integer("heads"),
            .kv_heads = integer("kv_heads"),
            .head_dim = integer("head_dim"),
            .max_context = integer("max_context"),
            .rotary_dim = integer("rotary_dim"),
            .rope = in_.rope(given["rope_base"], given["rope_scaling"]),
            .eps = number("eps"),
            .activation = in_.choice<Activation>("activation", given["activation"], kActivations),
            .kv_dtype = in_.dtype("kv_cache", given["kv_cache"]),
            .precision = in_.choice<Precision>("precision", given["precision"], kPrecisions),
            .cache_tokens = optional("cache_tokens"),
            .step_tokens = optional("step_tokens"),
            .max_sequences = integer("max_sequences"),
            .experts_per_token = integer("experts_per_token"),
            .renormalize = in_.flag("renormalize", given["renormalize"]),
            .gate = in_.choice<Gate>("gate", given["gate"], kGates),
            .clamp = in_.optional_number("clamp", given["clamp"]),
            .alpha = number("alpha"),
            .linear_bias = number("linear_bias"),
            .attention_scale = in_.optional_number("attention_scale", given["attention_scale"]),
            .embedding_scale = number("embedding_scale"),
            .residual_scale = number("residual_scale"),
            .logit_scale = number("logit_scale"),
            .ranks = to_ranks(given["ranks"])};
  }

 private:
  Tensor tensor(nb::handle owner, const char* name) {
    return in_.tensor(name, in_.keep(owner.attr(name)));
  }
  std::optional<Tensor> optional_tensor(nb::handle owner, const char* name) {
    return in_.optional_tensor(name, in_.keep(owner.attr(name)));
  }

  Projection projection(nb::handle owner, const char* name) {
    Projection linears;
    for (const nb::handle linear : owner.attr(name)) {
      linears.push_back(
          {.weight = std::get<Weight>(in_.weight("weight", in_.keep(linear.attr("weight")))),
           .bias = optional_tensor(linear, "bias"),
           .keeps_floats = in_.flag("keeps_floats", linear.attr("keeps_floats")),
           .order = optional_tensor(linear, "order"),
           .smooth_scale = optional_tensor(linear, "smooth_scale"),
           .input_scale = in_.optional_number("input_scale", linear.attr("input_scale"))});
    }
    return linears;
  }

  Invocation in_{"load_model"};
};

using Tokens = nb::ndarray<const Token, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

Request to_request(nb::handle given) {
  const Invocation in("generate");
  const auto tokens = [&](const char* name) {
    const auto array = nb::cast<Tokens>(given.attr(name));
    return std::vector(array.data(), array.data() + array.size());
  };
  return {.tokens = tokens("tokens"),
          .max_tokens = in.integer("max_tokens", given.attr("max_tokens")),
          .sampling = {.temperature = in.number("temperature", given.attr("temperature")),
                       .top_k = in.optional_integer("top_k", given.attr("top_k")).value_or(0),
                       .top_p = in.optional_number("top_p", given.attr("top_p")).value_or(1),
                       .min_p = in.optional_number("min_p", given.attr("min_p")).value_or(0),
                       .seed = nb::cast<std::uint64_t>(given.attr("seed"))},
          .stop = tokens("stop"),
          .scored_from = in.optional_integer("scored_from", given.attr("scored_from")),
          .keeps_logits = in.flag("keeps_logits", given.attr("keeps_logits"))};
}

// Any of a model's calls may wait for its lock.
template <class Work>
auto without_gil(const Work& work) {
  return park_if_ended([&] {
    const nb::gil_scoped_release released;
    return work();
  });
}

void bind_job(nb::module_& module) {
  nb::class_<Job>(module, "Job")
      .def("advance", [](Job& job) { return without_gil([&] { return job.advance(); }); })
      .def("cancel", &Job::cancel)
      .def("changed", &Job::changed)
      .def("take_logits",
           [](Job& job, std::size_t request) { return to_bytes(job.take_logits(request)); })
      .def("progress",
           [](const Job& job) {
             const auto [done, total] = job.progress();
             return std::pair(done, total);
           })
      .def("result", [](const Job& job, std::size_t request, std::size_t skipped) {
        static constexpr std::array kReasons = {"", "stop", "length", "cancelled", "nan"};
        Generation result = job.result(request, skipped);
        return nb::make_tuple(result.tokens, to_bytes(std::move(result.logprobs)),
                              kReasons.at(static_cast<int>(result.finish)));
      });
}

}  // namespace

void bind_model(nb::module_& module) {
  bind_job(module);
  nb::class_<Model>(module, "Decoder")
      .def("__init__",
           [](Model* self, nb::handle given, const nb::dict& fields) {
             Reader reader;
             const ModelWeights weights = reader.weights(given);
             const ModelOptions options = reader.options(fields);
             without_gil([&] { return new (self) Model(weights, options); });
           })
      .def("update_weights",
           [](const Model& model, nb::handle given) {
             const ModelWeights weights = Reader().weights(given);
             without_gil([&] { model.update_weights(weights); });
           })
      .def("submit",
           [](const Model& model, const nb::list& given) {
             std::vector<Request> requests;
             for (const nb::handle request : given) requests.push_back(to_request(request));
             return without_gil([&] { return model.submit(std::move(requests)); });
           })
      .def("repeat_last_step",
           [](const Model& model, int times) {
             without_gil([&] { model.repeat_last_step(times); });
           })
      .def("pages_in_use", &Model::pages_in_use);
  module.def(
      "free_memory",
      [](std::optional<int> gpu) { return free_memory(gpu ? Device::cuda(*gpu) : Device::cpu()); },
      "gpu"_a.none());
}

}  // namespace tilewright::python
