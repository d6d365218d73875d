// The packed codec, for Python.
#include "kernels.h"
#include "packed.h"

namespace {

size_t pack(nb::handle item_array, bool is_float, nb::handle chunk_array) {
  const Buffer items(item_array, Buffer::kRead), chunk(chunk_array, Buffer::kWrite);
  const size_t count = items.size(), width = items.item_bytes();
  if (!packed::can_pack(items.bytes(), width) ||
      chunk.bytes() < packed::largest_chunk(count, width)) {
    throw nb::value_error("the items do not fit a chunk");
  }
  const WithoutGil released(items.bytes());
  return packed::pack(items.data<const uint8_t>(),
                      {static_cast<uint32_t>(count), static_cast<uint32_t>(width)}, is_float,
                      chunk.data<uint8_t>());
}

bool unpack(nb::handle run_array, size_t count, nb::handle out_array) {
  const Buffer runs(run_array, Buffer::kRead), out(out_array, Buffer::kWrite);
  visit_words(out, [](const auto*) {});  // It throws for a bad width or alignment.
  const WithoutGil released(out.bytes() / 4);
  return packed::unpack(runs.data<const uint8_t>(), runs.bytes(), count, out.item_bytes(),
                        out.data(), out.size());
}

}  // namespace

void bind_packing(nb::module_& module) {
  module.def("pack", pack);
  module.def("unpack", unpack);
}
