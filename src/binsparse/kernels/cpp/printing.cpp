// Lines of indices and values, from arrays to text.
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

#include "columns.h"

namespace {

// The longest number, -2.2250738585072014e-308, and the blank after it.
constexpr size_t kFieldBytes = 25;

// The digits of 0000 to 9999.
constexpr auto kFours = [] {
  std::array<char, 40000> digits{};
  for (size_t number = 0; number < 10000; ++number) {
    for (size_t place = 4, rest = number; place--; rest /= 10) {
      digits[4 * number + place] = static_cast<char>('0' + rest % 10);
    }
  }
  return digits;
}();

// The printers may scribble on all of a field's room. They give the end of the number.
inline char* print(char* out, uint64_t number) {
  if (number >= 100'000'000) return std::to_chars(out, out + kFieldBytes, number).ptr;
  // The lengths of indices vary too much to be predicted, so nothing here branches on them.
  const auto small = static_cast<uint32_t>(number);
  const uint32_t high = small / 10000, low = small % 10000, lead = high ? high : low;
  const unsigned zeros = (lead < 10) + (lead < 100) + (lead < 1000);
  std::memcpy(out, &kFours[4 * lead + zeros], 4);
  out += 4 - zeros;
  std::memcpy(out, &kFours[4 * low], 4);
  return out + (high ? 4 : 0);
}

inline char* print(char* out, int64_t number) {
  const auto bits = static_cast<uint64_t>(number);
  *out = '-';
  return print(out + (number < 0), number < 0 ? 0 - bits : bits);
}

// As Python's repr does, but a whole number has no ".0".
inline char* print(char* out, double number) {
  const double size = std::fabs(number);
  if (size < 1e16 && size == static_cast<double>(static_cast<int64_t>(size))) {
    *out = '-';
    return print(out + std::signbit(number), static_cast<uint64_t>(static_cast<int64_t>(size)));
  }
  const auto format =
      size >= 1e-4 && size < 1e16 ? std::chars_format::fixed : std::chars_format::scientific;
  if (std::isnan(number)) return static_cast<char*>(std::memcpy(out, "nan", 3)) + 3;
  return std::to_chars(out, out + kFieldBytes, number, format).ptr;
}

template <typename Index, typename Value>
char* print_lines(char* out, const std::vector<Index*>& axes, const Value* values,
                  const Columns& columns, uint64_t base) {
  const size_t count = columns.count, fields = columns.fields;
  for (size_t entry = 0; entry < count; ++entry) {
    for (const Index* axis : axes) {
      out = print(out, static_cast<uint64_t>(axis[entry]) + base);
      *out++ = ' ';
    }
    for (size_t field = 0; field < fields; ++field) {
      out = print(out, *values++);
      *out++ = ' ';
    }
    out[-1] = '\n';
  }
  return out;
}

size_t print_entries(nb::handle object, nb::list indices, nb::handle values, char kind,
                     size_t count, uint8_t base) {
  const Buffer text(object, Buffer::kWrite);
  const Columns columns(indices, values, count, Buffer::kRead);
  if (!count) return 0;
  const size_t width = columns.rank() + columns.fields;
  if (!width || text.bytes() / kFieldBytes / width < count) {
    throw nb::value_error("the lines are empty, or may not fit");
  }
  return columns.visit(kind, [&](const auto& axes, const auto* numbers) {
    char* start = text.data();
    nb::gil_scoped_release released;
    return static_cast<size_t>(print_lines(start, axes, numbers, columns, base) - start);
  });
}

}  // namespace

void bind_printing(nb::module_& module) {
  module.attr("FIELD_BYTES") = kFieldBytes;
  module.def("print_entries", print_entries);
}
