// The packed codec, for Python.
#include <nanobind/stl/vector.h>

#include <vector>

#include "kernels.h"
#include "packed.h"

namespace {

// Encodes chunks of `count` items end to end, and returns where each ends.
std::vector<size_t> pack(nb::handle item_array, size_t count, bool is_float, nb::handle out_array) {
  const Buffer items(item_array, Buffer::kRead), out(out_array, Buffer::kWrite);
  const size_t width = items.item_bytes(), chunks = count ? items.size() / count : 0;
  if (!chunks || !packed::can_pack(count * width, width) ||
      out.bytes() < chunks * packed::largest_chunk(count, width)) {
    throw nb::value_error("the items do not fit the chunks");
  }
  const packed::ChunkHeader header{static_cast<uint32_t>(count), static_cast<uint32_t>(width)};
  const WithoutGil released(items.bytes());
  std::vector<size_t> ends;
  for (size_t n = 0, end = 0; n < chunks; ++n) {
    end += packed::pack(items.data<const uint8_t>() + n * count * width, header, is_float,
                        out.data<uint8_t>() + end);
    ends.push_back(end);
  }
  return ends;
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
