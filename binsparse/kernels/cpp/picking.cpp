// Finding the entries of rows that lie in chosen columns.
#include "kernels.h"

namespace {

// `chosen` has a bit for each column, lowest first. Gives how many positions it wrote.
size_t pick(nb::handle index_array, nb::handle chosen_array, nb::handle position_array) {
  const Buffer indices(index_array, Buffer::kRead), chosen(chosen_array, Buffer::kRead);
  const Buffer positions(position_array, Buffer::kWrite);
  const size_t count = indices.size(), extent = 8 * chosen.bytes();
  if (positions.bytes() / sizeof(int64_t) < count) throw nb::value_error("there may be no room");
  const auto* bits = chosen.data<uint8_t>();
  auto* found = positions.data<int64_t>();
  return visit_words(indices, [&](const auto* columns) {
    const WithoutGil released(indices.bytes());
    size_t total = 0;
    for (size_t i = 0; i < count; ++i) {
      const size_t column = columns[i];
      if (column < extent && bits[column / 8] >> column % 8 & 1)
        found[total++] = static_cast<int64_t>(i);
    }
    return total;
  });
}

}  // namespace

void bind_picking(nb::module_& module) { module.def("pick", pick); }
