#include "weights.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>

#include <array>
#include <tuple>
#include <utility>
#include <vector>

#include "bindings.h"
#include "outputs.h"

namespace tilewright::python {
namespace {

// `_weight.Description`: the shape, with -1 for no groups, the block, with 0 for none, and the
// rest.
using Description = std::array<std::int64_t, 9>;

Description describe(const WeightSpec& spec) {
  const int rank = spec.shape.rank();
  const WeightBlock block = spec.block.value_or(WeightBlock{.rows = 0, .columns = 0});
  return {rank == 3 ? spec.shape[0] : -1,
          spec.shape[rank - 2],
          spec.shape.back(),
          block.rows,
          block.columns,
          static_cast<int>(spec.format),
          spec.rotated ? 1 : 0,
          spec.has_zero ? 1 : 0,
          static_cast<int>(spec.scale_dtype)};
}

WeightSpec spec_of(const Description& description) {
  const auto [groups, n, k, rows, columns, format, rotated, has_zero, scale_dtype] = description;
  return {.shape = groups < 0 ? Dims{n, k} : Dims{groups, n, k},
          .format = static_cast<WeightFormat>(format),
          .block = rows == 0 ? std::nullopt
                             : std::optional(WeightBlock{.rows = rows, .columns = columns}),
          .rotated = rotated != 0,
          .has_zero = has_zero != 0,
          .scale_dtype = static_cast<DType>(scale_dtype)};
}

WeightFormat to_format(const Invocation& in, nb::handle format) {
  return in.choice<WeightFormat>("format", call_helper(helper("dtype_name"), format),
                                 kWeightFormatNames);
}

std::optional<WeightBlock> to_block(const Invocation& in, nb::handle block) {
  if (block.is_none()) return std::nullopt;
  if (PySequence_Check(block.ptr()) == 0) return WeightBlock{.columns = in.integer("block", block)};
  const Dims sides = in.integers("block", block, 2);
  return WeightBlock{.rows = sides[0], .columns = sides[1]};
}

void* stream_of(const Invocation& in) {
  in.require_data();
  return current_stream(in.first().object, in.device());
}

// Returns the storage that `allocate(bytes)` gave, and its description.
template <class Make>
nb::object make_weight(Invocation& in, nb::handle allocate, const Make& make) {
  nb::object storage;
  const WeightMemory memory{
      .stream = stream_of(in), .allocate = [&](std::size_t bytes) {
        const nb::gil_scoped_acquire held;
        storage = allocate(bytes);
        return const_cast<std::byte*>(
            in.output(storage, /*is_fresh=*/true).data());  // NOLINT(*-const-cast)
      }};
  const WeightSpec spec = [&] {
    const nb::gil_scoped_release released;
    return make(memory).spec();
  }();
  return nb::make_tuple(storage, nb::tuple(nb::cast(describe(spec))));
}

nb::object quantize(nb::handle weight, nb::handle format, nb::handle block, nb::handle rotate,
                    nb::handle allocate) {
  Invocation in("quantize_weight");
  const Tensor source = in.tensor("weight", weight);
  const WeightFormat chosen = to_format(in, format);
  const QuantizeWeightOptions options{.block = to_block(in, block),
                                      .rotate = in.flag("rotate", rotate)};
  return make_weight(in, allocate, [&](const WeightMemory& memory) {
    return quantize_weight(source, chosen, options, memory);
  });
}

nb::object pack(nb::handle codes, nb::handle scale, nb::handle zero, nb::handle format,
                nb::handle block, nb::handle rotated, nb::handle allocate) {
  Invocation in("pack_weight");
  const Tensor source = in.tensor("codes", codes);
  const PackWeightOptions options{
      .scale = in.optional_tensor("scale", scale),
      .zero = in.optional_tensor("zero", zero),
      .format = format.is_none() ? std::nullopt : std::optional(to_format(in, format)),
      .block = to_block(in, block),
      .rotated = in.flag("rotated", rotated)};
  return make_weight(in, allocate, [&](const WeightMemory& memory) {
    return pack_weight(source, options, memory);
  });
}

// `gpu` is its index, or None for the CPU.
nb::object move(nb::handle weight, nb::handle gpu, nb::handle allocate) {
  Invocation in("Weight.to");
  const Weight packed = std::get<Weight>(in.weight("weight", weight));
  const Device device = gpu.is_none() ? Device::cpu() : Device::cuda(nb::cast<int>(gpu));
  return make_weight(in, allocate, [&](WeightMemory memory) {
    if (device != Device::cpu() && device != packed.device())
      memory.stream = nullptr;  // It is another GPU's.
    return packed.to(device, memory);
  });
}

template <class Read>
auto read_weight(std::string_view op, nb::handle weight, const Read& read) {
  Invocation in(op);
  const Weight packed = std::get<Weight>(in.weight("weight", weight));
  void* stream = stream_of(in);
  const nb::gil_scoped_release released;
  return std::invoke(read, packed, stream);
}

nb::object unpack(nb::handle weight) {
  UnpackedWeight parts = read_weight("Weight.unpack", weight, &Weight::unpack);
  return nb::make_tuple(to_bytes(std::move(parts.codes)), name_of(parts.codes_spec.dtype),
                        to_bytes(std::move(parts.scale)), to_bytes(std::move(parts.zero)),
                        to_tuple(parts.scale_shape));
}

nb::object dequantize(nb::handle weight) {
  return to_bytes(read_weight("Weight.dequantize", weight, &Weight::dequantize));
}

}  // namespace

WeightOrTensor Invocation::weight(std::string_view name, nb::handle object) {
  static const nb::handle kWeight =
      nb::getattr(nb::module_::import_("tilewright._weight"), "Weight").release();
  if (!object.type().is(kWeight)) {
    const auto borrowed = try_input(name, object);
    if (!borrowed) wrong_type(name, "a Weight or a tensor", object);
    return borrowed->tensor;
  }
  const auto parts = nb::borrow<nb::tuple>(keep(object.attr("_parts")));
  return Weight(spec_of(nb::cast<Description>(parts[1])), tensor(name, keep(parts[0])));
}

std::optional<WeightOrTensor> Invocation::optional_weight(std::string_view name,
                                                          nb::handle object) {
  if (object.is_none()) return std::nullopt;
  return weight(name, object);
}

std::unique_ptr<Call> prepare_quant_mlp(const Invocation& in, const Tensor& x,
                                        const WeightOrTensor& gate_up,
                                        const std::optional<NumberOrTensor>& gate_up_scale,
                                        const std::optional<WeightOrTensor>& down,
                                        const std::optional<NumberOrTensor>& down_scale,
                                        const QuantMlpOptions& options) {
  if (down && down->index() == gate_up.index()) {
    if (std::holds_alternative<Weight>(gate_up) && !gate_up_scale && !down_scale)
      return tilewright::prepare_quant_mlp(x, std::get<Weight>(gate_up), std::get<Weight>(*down),
                                           options);
    if (std::holds_alternative<Tensor>(gate_up) && gate_up_scale && down_scale) {
      return tilewright::prepare_quant_mlp(x,
                                           {.gate_up = std::get<Tensor>(gate_up),
                                            .gate_up_scale = *gate_up_scale,
                                            .down = std::get<Tensor>(*down),
                                            .down_scale = *down_scale},
                                           options);
    }
  }
  in.fail("gate_up and down must be two Weights, or two tensors with gate_up_scale and down_scale");
}

void bind_weights(nb::module_& module) {
  module.attr("WEIGHT_FORMATS") = nb::tuple(nb::cast(kWeightFormatNames));
  define(module, "quantize_weight", quantize, std::make_index_sequence<5>());
  define(module, "pack_weight", pack, std::make_index_sequence<7>());
  define(module, "move_weight", move, std::make_index_sequence<3>());
  define(module, "unpack_weight", unpack, std::make_index_sequence<1>());
  define(module, "dequantize_weight", dequantize, std::make_index_sequence<1>());
}

}  // namespace tilewright::python
