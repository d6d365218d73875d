// Lines of indices and values, from text to arrays.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "columns.h"
#include "lines.h"
#include "shortcuts.h"

namespace {

using namespace spellings;

// The number of lines, and whether each surely starts with a field. The text is not empty.
MULTIVERSIONED size_t count_lines(const uint8_t* text, size_t size, bool& all_entries) {
  // Blanks, line ends and both comment marks come no later than this in ASCII.
  constexpr uint8_t kLastMark = '%';
  // Counters of one byte fill a vector best, and cannot overflow in so short a range.
  constexpr size_t kStretch = 224;
  size_t lines = 1;
  uint8_t doubts = text[0] <= kLastMark;
  for (size_t start = 0; start < size - 1; start += kStretch) {
    uint8_t found = 0;
    for (size_t i = start, stop = std::min(start + kStretch, size - 1); i < stop; ++i) {
      const uint8_t ends = text[i] == '\n';
      found += ends;
      doubts |= ends & (text[i + 1] <= kLastMark);
    }
    lines += found;
  }
  all_entries = !doubts;
  return lines;
}

std::pair<size_t, size_t> count_entries(nb::handle object) {
  const Buffer buffer(object, Buffer::kRead);
  const std::string_view text = whole_lines(buffer);
  if (text.empty()) return {0, 0};
  nb::gil_scoped_release released;
  bool all_entries;
  const size_t lines = count_lines(buffer.data<uint8_t>(), text.size(), all_entries);
  if (all_entries) return {lines, lines};
  size_t entries = 0;
  const char *at = text.data(), *end = at + text.size();
  for (; (at = next_entry(at, end)) != end; at = next_line(at, end)) ++entries;
  return {lines, entries};
}

// A short index and the blank after it. In sorted text, most lines start as the one before did.
struct LastField {
  uint64_t mask = 0, bytes = 1, number = 0;
  size_t length = 0;

  LastField() = default;
  LastField(const char* at, size_t length, uint64_t number)
      : mask(~uint64_t{0} >> (56 - 8 * length)),
        bytes(word_at(at) & mask),
        number(number),
        length(length) {}
  bool repeats_at(const char* at) const { return (word_at(at) & mask) == bytes; }
};

template <typename Index, typename Value>
struct Parser {
  const std::vector<Index*>& axes;
  Value* values;
  const Columns& columns;
  std::vector<uint64_t> extents;
  uint64_t base;
  const char *at, *end;
  size_t entry = 0;

  bool parse() {
    // An index that the array cannot hold is out of range too.
    for (uint64_t& extent : extents) {
      extent = std::min<uint64_t>(extent, std::numeric_limits<Index>::max());
    }
    for (;; ++entry) {
      if (columns.fields <= 1 && axes.size() == 2) plain_lines<2>();
      if (columns.fields <= 1 && axes.size() == 3) plain_lines<3>();
      if ((at = next_entry(at, end)) == end) return entry == columns.count;
      if (entry == columns.count || !any_line()) return false;
    }
  }

  bool any_line() {
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      uint64_t index;
      if (!(at = read(at, end, index)) || index - base >= extents[axis]) return false;
      axes[axis][entry] = static_cast<Index>(index - base);
      at = skip_blanks(at);
    }
    for (size_t field = 0; field < columns.fields; ++field) {
      if (!(at = read(at, end, values[entry * columns.fields + field]))) return false;
      at = skip_blanks(at);
    }
    if (class_of(*at) != kEndsLine) return false;
    at = next_line(at, end);
    return true;
  }

  // Takes lines for as long as they are as programs write them, with one blank between fields.
  // It calls nothing and works on copies, so that its state stays in registers.
  template <size_t kRank>
  [[gnu::noinline]] void plain_lines() {
    const bool has_value = columns.fields;
    const char* line = at;
    size_t next = entry;
    std::array<LastField, kRank> last;
    const auto plain_line = [&](const char* field) -> const char* {
      for (size_t axis = 0; axis < kRank; ++axis) {
        const bool leads = axis + 1 < kRank;
        uint64_t index = last[axis].number;
        size_t length = last[axis].length;
        if (!leads || !last[axis].repeats_at(field)) {
          length = read_eight(field, index);
          if (!length || index - base >= extents[axis]) return nullptr;
          const char after = field[length];
          if (leads || has_value ? class_of(after) != kBlank : after != '\n') return nullptr;
          if (leads && length < 8) last[axis] = LastField(field, length, index);
        }
        axes[axis][next] = static_cast<Index>(index - base);
        field += length + 1;
      }
      if (!has_value) return field;
      field = read_usual(field, values[next]);
      return field && *field == '\n' ? field + 1 : nullptr;
    };
    constexpr ptrdiff_t kLineBytes = 9 * kRank + kLookAhead;
    for (const size_t count = columns.count; next < count && end - line >= kLineBytes; ++next) {
      const char* after = plain_line(line);
      if (!after) break;
      line = after;
    }
    at = line, entry = next;
  }
};

bool parse_entries(nb::handle object, nb::list indices, nb::handle values, char kind, size_t count,
                   const std::vector<uint64_t>& extents, uint8_t base) {
  const Buffer buffer(object, Buffer::kRead);
  const std::string_view text = whole_lines(buffer);
  const Columns columns(indices, values, count, Buffer::kWrite);
  if (extents.size() != columns.rank()) throw nb::value_error("each axis needs an extent");
  return columns.visit(kind, [&](const auto& axes, auto* numbers) {
    nb::gil_scoped_release released;
    using Index = std::remove_reference_t<decltype(*axes[0])>;
    using Value = std::remove_reference_t<decltype(*numbers)>;
    return Parser<Index, Value>{
        axes, numbers, columns, extents, base, text.data(), text.data() + text.size()}
        .parse();
  });
}

}  // namespace

void bind_parsing(nb::module_& module) {
  module.def("count_entries", count_entries);
  module.def("parse_entries", parse_entries);
}
