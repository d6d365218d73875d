// Finding the entries of rows that lie in chosen columns.
#include <algorithm>

#include "kernels.h"

namespace {

// A byte for each value of a column's low 16 bits, which can be loaded without masking.
constexpr size_t kSieveBytes = 1 << 16, kGroup = 8;

// `chosen` has a bit for each column, lowest first. `sieve` is not zero at the low bits
// of each. Gives how many positions it wrote.
size_t pick(nb::handle index_array, nb::handle chosen_array, nb::handle sieve_array,
            nb::handle position_array) {
  const Buffer indices(index_array, Buffer::kRead), chosen(chosen_array, Buffer::kRead);
  const Buffer sieve(sieve_array, Buffer::kRead), positions(position_array, Buffer::kWrite);
  if (sieve.bytes() != kSieveBytes) throw nb::value_error("the sieve has the wrong size");
  const size_t count = indices.size(), extent = 8 * chosen.bytes();
  if (positions.bytes() / sizeof(int64_t) < count) throw nb::value_error("there may be no room");
  const auto* bits = chosen.data<uint8_t>();
  const auto* holes = sieve.data<uint8_t>();
  auto* found = positions.data<int64_t>();
  return visit_words(indices, [&](const auto* columns) {
    const WithoutGil released(indices.bytes());
    size_t total = 0;
    for (size_t first = 0; first < count; first += kGroup) {
      if (count - first >= kGroup) {
        uint8_t any = 0;
        for (size_t i = 0; i < kGroup; ++i) any |= holes[columns[first + i] % kSieveBytes];
        if (!any) continue;
      }
      for (size_t i = first; i < std::min(first + kGroup, count); ++i) {
        const size_t column = columns[i];
        found[total] = static_cast<int64_t>(i);
        total += column < extent && bits[column / 8] >> column % 8 & 1;
      }
    }
    return total;
  });
}

// For each of the rising positions, the last of the rising pointers that is not past it.
void find_rows(nb::handle pointer_array, nb::handle position_array, nb::handle row_array) {
  const Buffer pointers(pointer_array, Buffer::kRead), positions(position_array, Buffer::kRead);
  const Buffer rows(row_array, Buffer::kWrite);
  if (rows.bytes() != positions.bytes()) throw nb::value_error("the arrays differ in length");
  const auto* position = positions.data<const uint64_t>();
  auto* found = rows.data<uint64_t>();
  const size_t count = rows.bytes() / sizeof *found, size = pointers.size();
  if (!count) return;
  visit_words(pointers, [&](const auto* pointer) {
    const auto* next = std::upper_bound(pointer, pointer + size, position[0]);
    for (size_t i = 0; i < count; ++i) {
      while (next != pointer + size && *next <= position[i]) ++next;
      found[i] = static_cast<uint64_t>(next - pointer) - 1;
    }
  });
}

}  // namespace

void bind_picking(nb::module_& module) {
  module.attr("SIEVE_BYTES") = kSieveBytes;
  module.def("pick", pick);
  module.def("find_rows", find_rows);
}
