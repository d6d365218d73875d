// Sorting each row of a compressed matrix in place, quickly where it is nearly in order.
#include <algorithm>
#include <array>
#include <vector>

#include "kernels.h"

namespace {

template <typename Index, size_t kWidth>
bool sort_each(const Buffer& pointers, const Buffer& indices, const Buffer& values) {
  using Value = std::array<char, kWidth>;
  using Entry = std::pair<Index, Value>;
  const auto* pointer = pointers.data<const Index>();
  auto* index = indices.data<Index>();
  auto* value = values.data<Value>();
  std::vector<Entry> strays;
  const WithoutGil released(indices.bytes());
  for (size_t row = 1; row < pointers.size(); ++row) {
    const size_t start = pointer[row - 1], stop = pointer[row];
    if (start > stop || stop > indices.size()) return false;
    // Those that rise stay, closing ranks. The others are sorted apart, and merged back in.
    size_t kept = start;
    for (size_t i = start; i < stop; ++i) {
      const bool falls = kept > start && index[i] < index[kept - 1];
      if (falls || (i + 1 < stop && index[i] > index[i + 1])) {
        strays.emplace_back(index[i], value[i]);
      } else {
        index[kept] = index[i];
        value[kept++] = value[i];
      }
    }
    std::sort(strays.begin(), strays.end(),
              [](const Entry& one, const Entry& other) { return one.first < other.first; });
    for (size_t place = stop; !strays.empty(); strays.pop_back()) {
      for (; kept > start && index[kept - 1] > strays.back().first; --kept) {
        index[--place] = index[kept - 1];
        value[place] = value[kept - 1];
      }
      index[--place] = strays.back().first;
      value[place] = strays.back().second;
    }
  }
  return true;
}

// False if the pointers do not rise within the indices.
bool sort_rows(nb::handle pointer_array, nb::handle index_array, nb::handle value_array) {
  const Buffer pointers(pointer_array, Buffer::kRead), indices(index_array, Buffer::kWrite);
  const Buffer values(value_array, Buffer::kWrite);
  if (pointers.item_bytes() != indices.item_bytes() || indices.size() != values.size()) {
    throw nb::value_error("the arrays differ in type or length");
  }
  return visit_width(values, [&](auto width) {
    if (indices.item_bytes() == 4) return sort_each<uint32_t, width()>(pointers, indices, values);
    if (indices.item_bytes() == 8) return sort_each<uint64_t, width()>(pointers, indices, values);
    throw nb::value_error("indices must have 32 or 64 bits");
  });
}

}  // namespace

void bind_row_sort(nb::module_& module) { module.def("sort_rows", sort_rows); }
