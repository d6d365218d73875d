// Stepping through the lines of a text, past blanks and comments.
#pragma once

#include "kernels.h"
#include "spellings.h"

namespace spellings {

inline std::string_view whole_lines(const Buffer& text) {
  const std::string_view lines(text.data(), text.bytes());
  if (!lines.empty() && lines.back() != '\n') throw nb::value_error("the last line has no end");
  return lines;
}

inline const char* next_line(const char* at, const char* end) {
  if (*at == '\n') return at + 1;
  return static_cast<const char*>(std::memchr(at, '\n', static_cast<size_t>(end - at))) + 1;
}

inline const char* skip_blanks(const char* at) {
  while (class_of(*at) == kBlank) ++at;
  return at;
}

// The start of the next line's first field, past comments and blank lines, or else `end`.
inline const char* next_entry(const char* at, const char* end) {
  while (at != end && ends_field(*at)) {
    at = class_of(*at) == kBlank ? at + 1 : next_line(at, end);
  }
  return at;
}

}  // namespace spellings
