// Caches and RoPE's table between Python and C++. Python's KVCache is its storage and a tuple that
// describes it.

#include "tilewright/attention.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>

#include <array>

#include "bindings.h"
#include "invocation.h"
#include "outputs.h"
#include "tilewright/rope.h"

namespace tilewright::python {
namespace {

// `_cache.Description`: the heads, their channels, the dtype, and the page's size. The storage
// tells the number of pages.
using Description = std::array<std::int64_t, 4>;

nb::object describe_cache(nb::handle pages, nb::handle kv_heads, nb::handle head_dim,
                          nb::handle dtype, nb::handle page_size) {
  const Invocation in("KVCache");
  const KVCacheSpec spec{.pages = in.integer("pages", pages),
                         .kv_heads = in.integer("kv_heads", kv_heads),
                         .head_dim = in.integer("head_dim", head_dim),
                         .dtype = in.dtype("dtype", dtype),
                         .page_size = in.integer("page_size", page_size)};
  return nb::make_tuple(
      to_tuple(KVCache::storage_for(spec).shape),
      nb::make_tuple(spec.kv_heads, spec.head_dim, static_cast<int>(spec.dtype), spec.page_size));
}

// `fields` has those of RopeScaling by name, and none that is None.
RopeScaling to_scaling(const Invocation& in, const nb::dict& fields) {
  static constexpr std::array<std::string_view, 5> kKinds = {"default", "linear", "llama3", "yarn",
                                                             "longrope"};
  RopeScaling scaling{
      .kind = in.choice<RopeScaling::Kind>("scaling's rope_type", fields["rope_type"], kKinds)};
  const auto read = [&](const char* name, auto& field) {
    if (fields.contains(name)) field = in.real(name, fields[name]);
  };
  read("factor", scaling.factor);
  read("original_max_position_embeddings", scaling.original_max_position_embeddings);
  read("low_freq_factor", scaling.low_freq_factor);
  read("high_freq_factor", scaling.high_freq_factor);
  read("attention_factor", scaling.attention_factor);
  read("beta_fast", scaling.beta_fast);
  read("beta_slow", scaling.beta_slow);
  read("mscale", scaling.mscale);
  read("mscale_all_dim", scaling.mscale_all_dim);
  if (fields.contains("truncate")) scaling.truncate = in.flag("truncate", fields["truncate"]);
  const auto read_list = [&](const char* name, std::vector<double>& field) {
    if (!fields.contains(name)) return;
    if (PySequence_Check(fields[name].ptr()) == 0)
      in.fail(std::string(name) + " must be a list of numbers");
    for (const nb::handle item : fields[name]) field.push_back(in.real(name, item));
  };
  read_list("short_factor", scaling.short_factor);
  read_list("long_factor", scaling.long_factor);
  return scaling;
}

nb::object make_table(nb::handle length, nb::handle rotary_dim, nb::handle base,
                      nb::handle scaling) {
  const Invocation in("rope_table");
  const std::int64_t rows = in.integer("length", length);
  const std::int64_t columns = in.integer("rotary_dim", rotary_dim);
  const RopeTableOptions options = in.rope(base, scaling);
  return to_bytes([&] {
    const nb::gil_scoped_release released;
    return rope_table(rows, columns, options);
  }());
}

}  // namespace

RopeTableOptions Invocation::rope(nb::handle base, nb::handle scaling) const {
  return {.base = real("base", base), .scaling = to_scaling(*this, nb::cast<nb::dict>(scaling))};
}

KVCache Invocation::cache(std::string_view name, nb::handle object) {
  static const nb::handle kCache =
      nb::getattr(nb::module_::import_("tilewright._cache"), "KVCache").release();
  if (!nb::isinstance(object, kCache)) wrong_type(name, "a KVCache", object);
  const auto parts = nb::borrow<nb::tuple>(keep(object.attr("_parts")));
  const auto [kv_heads, head_dim, dtype, page_size] = nb::cast<Description>(parts[1]);
  const auto borrowed = try_input(name, keep(parts[0]));
  if (!borrowed) wrong_type("storage", "a tensor", parts[0]);
  const Tensor& storage = borrowed->tensor;
  if (borrowed->has_data && !borrowed->writable) fail("the cache's storage must be writable");
  return {{.pages = storage.rank() > 0 ? storage.shape()[0] : 0,
           .kv_heads = kv_heads,
           .head_dim = head_dim,
           .dtype = static_cast<DType>(dtype),
           .page_size = page_size},
          {const_cast<std::byte*>(storage.data()),  // NOLINT(*-const-cast): it is writable.
           storage.dtype(), storage.shape(), storage.strides(), storage.device()}};
}

void bind_attention(nb::module_& module) {
  define(module, "describe_cache", describe_cache, std::make_index_sequence<5>());
  define(module, "rope_table", make_table, std::make_index_sequence<4>());
  module.def("check_cache",
             [](nb::handle cache) { Invocation("KVCache").cache("storage", cache); });
  module.def("dtype_numbered",
             [](int number) { return std::string(name_of(static_cast<DType>(number))); });
}

}  // namespace tilewright::python
