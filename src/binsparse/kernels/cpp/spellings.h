// Reading one number. Every text ends in a line feed, at which each scan here stops.
//
// A reader takes the start of a field and gives its end, or null if it is not such a number.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <string>
#include <string_view>

// macOS's standard library has no `from_chars` for floats, and `strtod` is ten times as slow.
#if __has_include(<fast_float/fast_float.h>) && !defined(__cpp_lib_to_chars)
#include <fast_float/fast_float.h>
#define FLOAT_FROM_CHARS fast_float::from_chars
#elif defined(__cpp_lib_to_chars)
#define FLOAT_FROM_CHARS std::from_chars
#endif

namespace spellings {

enum Class : uint8_t { kOther, kBlank, kEndsLine };

inline constexpr auto kClasses = [] {
  std::array<Class, 256> classes{};
  for (uint8_t c : {' ', '\t', '\r', '\v', '\f'}) classes[c] = kBlank;
  for (uint8_t c : {'\n', '%', '#'}) classes[c] = kEndsLine;
  return classes;
}();

inline Class class_of(char c) { return kClasses[static_cast<uint8_t>(c)]; }
inline bool ends_field(char c) { return class_of(c) != kOther; }
inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
inline char lower(char c) { return static_cast<char>(c | 0x20); }

inline const char* skip_sign(const char* at) { return at + (*at == '-' || *at == '+'); }

// Any finite number without its sign: digits * 10^exponent, with no zero leading the digits.
struct Decimal {
  std::string digits;
  int64_t exponent = 0;

  const char* read(const char* at) {
    bool any = false, fraction = false;
    for (; is_digit(*at) || (*at == '.' && !fraction); ++at) {
      if (*at == '.') {
        fraction = true;
        continue;
      }
      any = true;
      exponent -= fraction;
      if (*at != '0' || !digits.empty()) digits += *at;
    }
    if (lower(*at) == 'e' || lower(*at) == 'd') {
      const bool negative = at[1] == '-';
      if (!is_digit(*(at = skip_sign(at + 1)))) return nullptr;
      // No text has the digits to offset an exponent this large.
      constexpr int64_t kBeyondAny = int64_t{1} << 56;
      int64_t power = 0;
      for (; is_digit(*at); ++at) power = std::min(power * 10 + (*at - '0'), kBeyondAny);
      exponent += negative ? -power : power;
    }
    return any && ends_field(*at) ? at : nullptr;
  }
};

// A whole number without its sign, however it is spelled: 12, 12.0 and 1.2e1 are all 12.
inline const char* read_magnitude(const char* at, const char* end, uint64_t& number) {
  const auto plain = std::from_chars(at, end, number);
  if (plain.ec == std::errc() && ends_field(*plain.ptr)) return plain.ptr;
  Decimal decimal;
  auto& [digits, exponent] = decimal;
  if (!(at = decimal.read(at))) return nullptr;
  number = 0;
  if (digits.empty()) return at;
  for (; digits.back() == '0'; digits.pop_back()) ++exponent;
  if (exponent < 0 || exponent > std::numeric_limits<uint64_t>::digits10) return nullptr;
  digits.append(static_cast<size_t>(exponent), '0');
  const auto whole = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return whole.ec == std::errc() ? at : nullptr;
}

[[gnu::noinline]] inline const char* read_any(const char* at, const char* end, uint64_t& number) {
  const char* after = read_magnitude(skip_sign(at), end, number);
  return after && (*at != '-' || number == 0) ? after : nullptr;
}

[[gnu::noinline]] inline const char* read_any(const char* at, const char* end, int64_t& number) {
  const bool negative = *at == '-';
  uint64_t magnitude = 0;
  at = read_magnitude(skip_sign(at), end, magnitude);
  number = static_cast<int64_t>(negative ? 0 - magnitude : magnitude);
  return magnitude <= uint64_t{INT64_MAX} + negative ? at : nullptr;
}

inline const char* read_word(const char* at, std::string_view word) {
  for (char letter : word) {
    if (lower(*at++) != letter) return nullptr;
  }
  return ends_field(*at) ? at : nullptr;
}

inline const char* read_magnitude(const char* at, [[maybe_unused]] const char* end,
                                  double& number) {
  if (!is_digit(*at) && *at != '.') {
    using Limits = std::numeric_limits<double>;
    number = lower(*at) == 'n' ? Limits::quiet_NaN() : Limits::infinity();
    for (const char* word : {"nan", "inf", "infinity"}) {
      if (const char* after = read_word(at, word)) return after;
    }
    return nullptr;
  }
#ifdef FLOAT_FROM_CHARS
  const auto plain = FLOAT_FROM_CHARS(at, end, number);
  if (plain.ec == std::errc() && ends_field(*plain.ptr)) return plain.ptr;
#endif
  // Fortran's exponents, overflow and underflow. With no point in the text, the locale is moot.
  Decimal decimal;
  if (!(at = decimal.read(at))) return nullptr;
  const std::string text = "0" + decimal.digits + "e" + std::to_string(decimal.exponent);
  number = std::strtod(text.c_str(), nullptr);
  return at;
}

[[gnu::noinline]] inline const char* read_any(const char* at, const char* end, double& number) {
  const char* after = read_magnitude(skip_sign(at), end, number);
  if (after && *at == '-') number = -number;
  return after;
}

}  // namespace spellings
