// Lines of a number and then index:value pairs, from text to arrays.
#include "lines.h"
#include "shortcuts.h"

namespace {

using namespace spellings;

template <typename Item>
struct Items {
  Item* data;
  size_t size;

  explicit Items(const Buffer& buffer) : data(buffer.data<Item>()), size(buffer.size()) {
    if (buffer.item_bytes() != sizeof(Item)) throw nb::value_error("an array has the wrong type");
  }
};

// Digits and a colon. Gives what follows the colon.
inline const char* read_index(const char* at, const char* end, uint64_t& index) {
  if (end - at > 8) {
    if (const size_t length = read_eight(at, index); length && at[length] == ':') {
      return at + length + 1;
    }
  }
  const auto [after, error] = std::from_chars(at, end, index);
  return error == std::errc() && *after == ':' ? after + 1 : nullptr;
}

inline bool starts_query(const char* at) {
  return lower(at[0]) == 'q' && lower(at[1]) == 'i' && lower(at[2]) == 'd' && at[3] == ':';
}

template <typename Index>
bool parse(std::string_view text, uint64_t base, Items<double> targets, Items<int64_t> queries,
           Items<int64_t> ends, Items<Index> indices, Items<double> values) {
  const char *at = text.data(), *end = at + text.size();
  size_t row = 0, pair = 0;
  for (; (at = next_entry(at, end)) != end; at = next_line(at, end)) {
    if (row == targets.size || !(at = read(at, end, targets.data[row]))) return false;
    if (queries.size) {
      if (!starts_query(at = skip_blanks(at))) return false;
      if (!(at = read(at + 4, end, queries.data[row]))) return false;
    }
    for (; class_of(*(at = skip_blanks(at))) != kEndsLine; ++pair) {
      uint64_t index;
      if (pair == values.size || !(at = read_index(at, end, index))) return false;
      if (index - base >= static_cast<uint64_t>(std::numeric_limits<Index>::max())) return false;
      indices.data[pair] = static_cast<Index>(index - base);
      if (!(at = read(at, end, values.data[pair]))) return false;
    }
    ends.data[row++] = static_cast<int64_t>(pair);
  }
  return row == targets.size;
}

bool parse_pairs(nb::handle object, uint8_t base, nb::handle target_array, nb::handle query_array,
                 nb::handle end_array, nb::handle index_array, nb::handle value_array) {
  const Buffer buffer(object, Buffer::kRead), targets(target_array, Buffer::kWrite);
  const Buffer queries(query_array, Buffer::kWrite), ends(end_array, Buffer::kWrite);
  const Buffer indices(index_array, Buffer::kWrite), values(value_array, Buffer::kWrite);
  if (ends.size() != targets.size() || (queries.size() && queries.size() != targets.size()) ||
      indices.size() != values.size()) {
    throw nb::value_error("the arrays differ in length");
  }
  const std::string_view text = whole_lines(buffer);
  const auto run = [&](auto typed_indices) {
    const Items<double> typed_targets(targets), typed_values(values);
    const Items<int64_t> typed_queries(queries), typed_ends(ends);
    nb::gil_scoped_release released;
    return parse(text, base, typed_targets, typed_queries, typed_ends, typed_indices, typed_values);
  };
  return indices.item_bytes() == 4 ? run(Items<int32_t>(indices)) : run(Items<int64_t>(indices));
}

}  // namespace

void bind_pairs(nb::module_& module) { module.def("parse_pairs", parse_pairs); }
