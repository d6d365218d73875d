// The two passes of a stable counting sort. Each thread takes a range of the entries.
#include <array>

#include "kernels.h"

namespace {

// Where keys are scattered, nearly every entry misses the cache three times.
constexpr size_t kAhead = 16;

template <typename Visitor>
void visit_index(const Buffer& like, Visitor visitor) {
  if (like.item_bytes() == 4) return visitor(uint32_t{});
  if (like.item_bytes() == 8) return visitor(uint64_t{});
  throw nb::value_error("indices must have 32 or 64 bits");
}

template <typename Index>
Index* indices_of(const Buffer& buffer) {
  if (buffer.item_bytes() != sizeof(Index)) throw nb::value_error("the indices differ in type");
  return buffer.data<Index>();
}

// Adds to `counts`. False if a key is out of range.
bool count_keys(nb::handle key_array, nb::handle count_array) {
  const Buffer keys(key_array, Buffer::kRead), counts(count_array, Buffer::kWrite);
  const size_t size = keys.size(), extent = counts.size();
  size_t done = 0;
  visit_index(keys, [&](auto zero) {
    const auto* key = indices_of<decltype(zero)>(keys);
    auto* count = indices_of<decltype(zero)>(counts);
    const WithoutGil released(keys.bytes());
    size_t i = 0;
    for (; i < size && key[i] < extent; ++i) {
      if (i + 2 * kAhead < size && key[i + 2 * kAhead] < extent)
        prefetch(count + key[i + 2 * kAhead]);
      ++count[key[i]];
    }
    done = i;
  });
  return done == size;
}

template <typename Index>
struct Scatter {
  const Index* keys;
  size_t size;
  Index* cursors;
  size_t extent;
  // The other index of each entry or, with `is_compressed`, where each row of entries ends.
  const Index* others;
  size_t other_count;
  bool is_compressed;
  size_t first_row;
  Index* sorted_others;
  size_t room;

  template <size_t kWidth>
  bool run(const char* source, char* target) const {
    using Value = std::array<char, kWidth>;
    const auto* values = reinterpret_cast<const Value*>(source);
    auto* sorted_values = reinterpret_cast<Value*>(target);
    size_t row = 0;
    for (size_t i = 0; i < size; ++i) {
      if (i + 2 * kAhead < size && keys[i + 2 * kAhead] < extent && keys[i + kAhead] < extent) {
        prefetch(cursors + keys[i + 2 * kAhead]);
        if (const size_t soon = cursors[keys[i + kAhead]]; soon < room) {
          prefetch(sorted_others + soon);
          if constexpr (kWidth > 0) prefetch(sorted_values + soon);
        }
      }
      const size_t key = keys[i];
      if (key >= extent) return false;
      const size_t place = cursors[key]++;
      if (place >= room) return false;
      while (is_compressed && row < other_count && others[row] <= i) ++row;
      sorted_others[place] = is_compressed ? static_cast<Index>(first_row + row) : others[i];
      if constexpr (kWidth > 0) sorted_values[place] = values[i];
    }
    return true;
  }
};

// Moves each entry to its key's cursor. A negative `first_row` means that `others` are indices.
bool scatter(nb::handle key_array, nb::handle cursor_array, nb::handle other_array,
             int64_t first_row, nb::handle value_array, nb::handle sorted_other_array,
             nb::handle sorted_value_array) {
  const Buffer keys(key_array, Buffer::kRead), cursors(cursor_array, Buffer::kWrite);
  const Buffer others(other_array, Buffer::kRead), values(value_array, Buffer::kRead);
  const Buffer sorted_others(sorted_other_array, Buffer::kWrite);
  const Buffer sorted_values(sorted_value_array, Buffer::kWrite);
  const size_t width = sorted_values.bytes() ? sorted_values.item_bytes() : 0;
  if ((first_row < 0 && others.size() != keys.size()) || values.bytes() != keys.size() * width ||
      sorted_values.bytes() != sorted_others.size() * width) {
    throw nb::value_error("the arrays differ in length");
  }
  bool fitted = false;
  visit_index(keys, [&](auto zero) {
    using Index = decltype(zero);
    const Scatter<Index> job{indices_of<Index>(keys),
                             keys.size(),
                             indices_of<Index>(cursors),
                             cursors.size(),
                             indices_of<Index>(others),
                             others.size(),
                             first_row >= 0,
                             static_cast<size_t>(first_row),
                             indices_of<Index>(sorted_others),
                             sorted_others.size()};
    const char* source = values.data();
    char* target = sorted_values.data();
    const WithoutGil released(keys.bytes());
    const auto run = [&](auto bytes) { return job.template run<bytes()>(source, target); };
    fitted = width ? visit_width(sorted_values, run) : job.template run<0>(source, target);
  });
  return fitted;
}

}  // namespace

void bind_counting_sort(nb::module_& module) {
  module.def("count_keys", count_keys);
  module.def("scatter", scatter);
}
