// Moving the items of an array: into buckets by the high bits of a key, or out of runs.
#include <algorithm>
#include <array>
#include <cstring>

#include "kernels.h"

#ifndef _WIN32
#include <unistd.h>
#endif

namespace {

// Notes each key's bucket, and adds to `counts`. False if one is past them.
bool find_buckets(nb::handle key_array, uint64_t low, unsigned shift, nb::handle bucket_array,
                  nb::handle count_array) {
  const Buffer keys(key_array, Buffer::kRead), buckets(bucket_array, Buffer::kWrite);
  const Buffer counts(count_array, Buffer::kWrite);
  const size_t size = keys.size(), extent = counts.bytes() / sizeof(int64_t);
  if (buckets.bytes() != size * sizeof(uint16_t) || extent > 1 << 16 || shift > 63) {
    throw nb::value_error("the buckets do not fit the keys");
  }
  auto* bucket = buckets.data<uint16_t>();
  auto* count = counts.data<int64_t>();
  return visit_words(keys, [&](const auto* key) {
    const WithoutGil released(keys.bytes());
    for (size_t i = 0; i < size; ++i) {
      const uint64_t found = (key[i] - low) >> shift;
      if (found >= extent) return false;
      bucket[i] = static_cast<uint16_t>(found);
      ++count[found];
    }
    return true;
  });
}

template <size_t kWidth>
bool distribute_items(const Buffer& buckets, const Buffer& cursors, const Buffer& source,
                      const Buffer& target) {
  using Item = std::array<char, kWidth>;
  const auto* bucket = buckets.data<const uint16_t>();
  auto* cursor = cursors.data<uint64_t>();
  const auto* items = source.data<const Item>();
  auto* moved = target.data<Item>();
  const size_t size = source.size(), extent = cursors.bytes() / sizeof *cursor;
  const size_t room = target.bytes() / kWidth;
  const WithoutGil released(source.bytes());
  for (size_t i = 0; i < size; ++i) {
    if (bucket[i] >= extent) return false;
    const uint64_t place = cursor[bucket[i]]++;
    if (place >= room) return false;
    moved[place] = items[i];
  }
  return true;
}

// Moves each item to its bucket's cursor. False if that is out of range.
bool distribute(nb::handle bucket_array, nb::handle cursor_array, nb::handle source_array,
                nb::handle target_array) {
  const Buffer buckets(bucket_array, Buffer::kRead), cursors(cursor_array, Buffer::kWrite);
  const Buffer source(source_array, Buffer::kRead), target(target_array, Buffer::kWrite);
  if (buckets.bytes() != source.size() * sizeof(uint16_t)) {
    throw nb::value_error("the buckets do not fit the items");
  }
  return visit_width(source, [&](auto width) {
    return distribute_items<width()>(buckets, cursors, source, target);
  });
}

// The processor cannot foresee where a run begins, and a short one ends before it catches on.
constexpr size_t kAhead = 4, kPrefetchedBytes = 1024;

// Lays runs of the source end to end. False unless they lie within it, and just fill the target.
bool copy_runs(nb::handle source_array, nb::handle start_array, nb::handle stop_array,
               nb::handle target_array) {
  const Buffer source(source_array, Buffer::kRead), target(target_array, Buffer::kWrite);
  const Buffer starts(start_array, Buffer::kRead), stops(stop_array, Buffer::kRead);
  if (starts.bytes() != stops.bytes()) throw nb::value_error("the arrays differ in length");
  const auto *start = starts.data<const uint64_t>(), *stop = stops.data<const uint64_t>();
  const size_t count = starts.bytes() / sizeof *start, width = source.item_bytes();
  const WithoutGil released(target.bytes());
  const size_t size = source.size();
  size_t filled = 0;
  for (size_t n = 0; n < count; ++n) {
    const uint64_t first = start[n], last = stop[n];
    if (first > last || last > size) return false;
    if (n + kAhead < count && start[n + kAhead] < stop[n + kAhead] && stop[n + kAhead] <= size) {
      const size_t soon = start[n + kAhead] * width;
      const size_t end = std::min<size_t>(stop[n + kAhead] * width, soon + kPrefetchedBytes);
      for (size_t at = soon; at < end; at += 64) prefetch(source.data() + at);
    }
    const size_t bytes = (last - first) * width;
    if (bytes > target.bytes() - filled) return false;
    if (bytes) std::memcpy(target.data() + filled, source.data() + first * width, bytes);
    filled += bytes;
  }
  return filled == target.bytes();
}

// The same from a file, in bytes, with one release of the GIL. False unless each read is whole.
bool read_runs([[maybe_unused]] int descriptor, nb::handle offset_array, nb::handle size_array,
               nb::handle target_array) {
  const Buffer offsets(offset_array, Buffer::kRead), sizes(size_array, Buffer::kRead);
  const Buffer target(target_array, Buffer::kWrite);
  if (offsets.bytes() != sizes.bytes()) throw nb::value_error("the arrays differ in length");
  size_t filled = 0;
#ifndef _WIN32
  const auto* offset = offsets.data<const int64_t>();
  const auto* size = sizes.data<const uint64_t>();
  const size_t count = sizes.bytes() / sizeof *size;
  const nb::gil_scoped_release released;
  for (size_t n = 0; n < count; ++n) {
    const int64_t first = offset[n];
    uint64_t bytes = size[n];
    // Ranges that adjoin are one read.
    while (n + 1 < count &&
           static_cast<uint64_t>(offset[n + 1]) == static_cast<uint64_t>(first) + bytes)
      bytes += size[++n];
    if (bytes > target.bytes() - filled) return false;
    const ssize_t got = bytes ? pread(descriptor, target.data() + filled, bytes, first) : 0;
    if (got != static_cast<ssize_t>(bytes)) return false;
    filled += bytes;
  }
#endif
  return filled == target.bytes();
}

}  // namespace

void bind_moving(nb::module_& module) {
  module.def("find_buckets", find_buckets);
  module.def("distribute", distribute);
  module.def("copy_runs", copy_runs);
  module.def("read_runs", read_runs);
}
