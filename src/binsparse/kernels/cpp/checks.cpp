// The range and order of a block of indices, a tile at a time so that it is read once.
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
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

// The columns are of one length, which is not 0.
template <typename Pointer>
Findings inspect(const std::deque<Buffer>& columns, const Pointer* starts, size_t pointer_count,
                 uint64_t start) {
  std::vector<uint64_t> largest;
  for (const Buffer& column : columns) {
    largest.push_back(visit_words(column, [](const auto* words) -> uint64_t { return words[0]; }));
  }
  const WithoutGil released(columns[0].bytes());
  const size_t count = columns[0].size();
  uint8_t faults[kTile];
  size_t next = 0, disorder = 0;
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
    if (fault) disorder = first + static_cast<size_t>(static_cast<const uint8_t*>(fault) - faults);
  }
  return {largest, disorder};
}

Findings inspect_indices(nb::list arrays, nb::handle pointer_array, uint64_t start) {
  std::deque<Buffer> columns;
  for (nb::handle array : arrays) {
    const Buffer& column = columns.emplace_back(array, Buffer::kRead);
    if (!column.size() || column.size() != columns[0].size()) {
      throw nb::value_error("the columns are empty, or differ in length");
    }
  }
  if (columns.empty()) throw nb::value_error("there are no columns");
  const Buffer pointers(pointer_array, Buffer::kRead);
  return visit_words(pointers, [&](const auto* starts) {
    return inspect(columns, starts, pointers.size(), start);
  });
}

// Whether a level's pointers, if it has any, and then its columns are valid and sorted, and have
// no more than `most` items. The block reader is the twin, and also says what is wrong.
bool is_canonical(nb::sequence arrays, nb::tuple extents, nb::int_ parents, size_t most) {
  const size_t rank = extents.size(), first = nb::len(arrays) - rank;
  if (!rank || first > 1) throw nb::value_error("the arrays do not fit the extents");
  std::deque<Buffer> columns;
  std::vector<uint64_t> limits;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Buffer& column = columns.emplace_back(arrays[first + axis], Buffer::kTyped);
    if (!column.integer_limit() || column.size() != columns[0].size()) return false;
    limits.push_back(std::min(column.integer_limit(), nb::cast<uint64_t>(extents[axis])));
  }
  const size_t count = columns[0].size();
  const auto is_sorted = [&](const auto* starts, size_t pointer_count) {
    if (!count) return true;
    const auto [largest, disorder] = inspect(columns, starts, pointer_count, 0);
    return !disorder && std::equal(largest.begin(), largest.end(), limits.begin(), std::less<>());
  };
  if (count > most) return false;
  if (!first) return is_sorted(static_cast<const uint8_t*>(nullptr), 0);
  const Buffer pointers(arrays[0], Buffer::kTyped);
  const size_t size = pointers.size();
  if (count >= pointers.integer_limit() || !size || size > most ||
      !parents.equal(nb::int_(size - 1)))
    return false;
  return visit_words(pointers, [&](const auto* starts) {
    return !starts[0] && starts[size - 1] == count && std::is_sorted(starts, starts + size) &&
           is_sorted(starts, size);
  });
}

}  // namespace

void bind_checks(nb::module_& module) {
  module.def("inspect_indices", inspect_indices);
  module.def("is_canonical", is_canonical);
}
