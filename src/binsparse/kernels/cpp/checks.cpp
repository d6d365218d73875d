// The range and order of a block of indices, a tile at a time so that it is read once.
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

#include "kernels.h"

namespace {

constexpr size_t kTile = 4096;

// Gives the largest index. faults[i] says whether tuple i fails to follow tuple i - 1, going by
// this column and those after it. A negative index looks huge, and so is out of range.
template <typename Word>
ALWAYS_INLINE uint64_t compare(const Word* words, size_t count, bool is_last,
                               uint8_t* __restrict faults) {
  Word largest = 0;
  const Word* before = words - 1;
  if (is_last) {
    for (size_t i = 0; i < count; ++i) {
      faults[i] = words[i] <= before[i];
      largest = std::max(largest, words[i]);
    }
  } else {
    for (size_t i = 0; i < count; ++i) {
      faults[i] =
          static_cast<uint8_t>((faults[i] & (words[i] == before[i])) | (words[i] < before[i]));
      largest = std::max(largest, words[i]);
    }
  }
  return largest;
}

MULTIVERSIONED uint64_t compare_column(const char* column, size_t width, size_t count, bool is_last,
                                       uint8_t* faults) {
  switch (width) {
    case 1:
      return compare(reinterpret_cast<const uint8_t*>(column), count, is_last, faults);
    case 2:
      return compare(reinterpret_cast<const uint16_t*>(column), count, is_last, faults);
    case 4:
      return compare(reinterpret_cast<const uint32_t*>(column), count, is_last, faults);
    default:
      return compare(reinterpret_cast<const uint64_t*>(column), count, is_last, faults);
  }
}

// Each column's largest index, and the first tuple that is out of order or 0.
using Findings = std::tuple<std::vector<uint64_t>, size_t>;

Findings inspect_indices(nb::list arrays, nb::handle pointer_array, uint64_t start) {
  std::deque<Buffer> columns;
  std::vector<uint64_t> largest;
  for (nb::handle array : arrays) {
    const Buffer& column = columns.emplace_back(array, Buffer::kRead);
    if (!column.size() || column.size() != columns[0].size()) {
      throw nb::value_error("the columns are empty, or differ in length");
    }
    largest.push_back(visit_words(column, [](const auto* words) -> uint64_t { return words[0]; }));
  }
  if (columns.empty()) throw nb::value_error("there are no columns");
  const Buffer pointers(pointer_array, Buffer::kRead);
  const size_t count = columns[0].size(), pointer_count = pointers.size();
  size_t disorder = 0;
  visit_words(pointers, [&](const auto* starts) {
    const WithoutGil released(columns[0].bytes());
    uint8_t faults[kTile];
    size_t next = 0;
    for (size_t tile = 0; tile < count; tile += kTile) {
      // The first tuple has none before it.
      const size_t first = std::max<size_t>(tile, 1), stop = std::min(tile + kTile, count);
      for (size_t axis = columns.size(); axis--;) {
        const char* bytes = columns[axis].data();
        const size_t width = columns[axis].item_bytes();
        const bool is_last = axis + 1 == columns.size();
        largest[axis] = std::max(largest[axis], compare_column(bytes + first * width, width,
                                                               stop - first, is_last, faults));
      }
      // Order starts afresh under each parent.
      for (; next < pointer_count && starts[next] < start + stop; ++next) {
        const uint64_t offset = starts[next] - start - first;
        if (offset < kTile) faults[offset] = 0;
      }
      const void* fault = disorder ? nullptr : std::memchr(faults, 1, stop - first);
      if (fault)
        disorder = first + static_cast<size_t>(static_cast<const uint8_t*>(fault) - faults);
    }
  });
  return {largest, disorder};
}

}  // namespace

void bind_checks(nb::module_& module) { module.def("inspect_indices", inspect_indices); }
