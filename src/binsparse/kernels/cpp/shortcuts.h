// Quick readers for the usual spellings. They give null for any other, which `read_any` decides.
#pragma once

#include "spellings.h"

#ifdef _MSC_VER
#include <intrin.h>
#define __builtin_ctzll _tzcnt_u64
#elif __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Digits are read as little-endian words; the Python twins will serve."
#endif

namespace spellings {

// A quick reader may look this many bytes ahead.
constexpr ptrdiff_t kLookAhead = 64;

inline uint64_t word_at(const char* at) {
  uint64_t word;
  std::memcpy(&word, at, 8);
  return word;
}

template <typename Number, size_t kCount, int kBase = 10>
inline constexpr auto kPowers = [] {
  std::array<Number, kCount> powers{1};
  for (size_t i = 1; i < kCount; ++i) powers[i] = powers[i - 1] * kBase;
  return powers;
}();

// Reads up to eight digits at once, without a branch for each, and gives how many there were.
[[gnu::always_inline]] inline size_t read_eight(const char* at, uint64_t& number) {
  constexpr uint64_t kEachByte = 0x0101010101010101;
  uint64_t word = word_at(at) ^ '0' * kEachByte;
  size_t length = 8;
  // The top bit of each byte above 9. A carry can only spoil bytes after the first such one.
  if (const uint64_t others = ((word + 0x76 * kEachByte) | word) & 0x80 * kEachByte) {
    const size_t bit = static_cast<unsigned>(__builtin_ctzll(others));
    length = bit / 8;
    word = word << 8 << (63 - bit);
  }
  // Join neighbouring digits, then pairs, then fours.
  word = (word * (10 << 8 | 1)) >> 8 & 0x00FF00FF00FF00FF;
  word = (word * (100 << 16 | 1)) >> 16 & 0x0000FFFF0000FFFF;
  number = (word * (uint64_t{10000} << 32 | 1)) >> 32;
  return length;
}

// Appends a run of up to 24 digits to `number`, which may wrap around, and gives its length.
[[gnu::always_inline]] inline size_t add_digits(const char* at, uint64_t& number) {
  for (size_t length = 0; length < 24; length += 8) {
    uint64_t part;
    const size_t found = read_eight(at + length, part);
    number = number * kPowers<uint64_t, 9>[found] + part;
    if (found < 8) return length + found;
  }
  return 24;
}

template <typename Integer>
[[gnu::always_inline]] inline const char* read_usual(const char* at, Integer& number) {
  uint64_t digits;
  size_t length = read_eight(at, digits);
  if (length == 8 && (length += add_digits(at + 8, digits)) > 18) return nullptr;
  number = static_cast<Integer>(digits);
  return length && ends_field(at[length]) ? at + length : nullptr;
}

#ifdef __SIZEOF_INT128__
// The nearest double to digits / 10^power, for digits above 0 and a power of up to 27.
[[gnu::always_inline]] inline double divided(uint64_t digits, int power) {
  __extension__ using Wide = unsigned __int128;
  const uint64_t fives = kPowers<uint64_t, 28, 5>[static_cast<size_t>(power)];
  const int up = __builtin_clzll(digits), down = __builtin_clzll(fives);
  const Wide dividend = Wide{digits << up} << 62;
  const auto quotient = static_cast<uint64_t>(dividend / (fives << down));
  // The quotient has over 60 bits. With its last one set for any remainder, it rounds exactly.
  const bool is_inexact = dividend != Wide{quotient} * (fives << down);
  const uint64_t bits = static_cast<uint64_t>(1023 + down - up - 62 - power) << 52;
  double power_of_two;
  std::memcpy(&power_of_two, &bits, 8);
  return static_cast<double>(static_cast<int64_t>(quotient | is_inexact)) * power_of_two;
}
#endif

[[gnu::always_inline]] inline const char* read_usual(const char* at, double& number) {
  static constexpr double kSigns[] = {1, -1};
  const bool negative = *at == '-';
  at += negative;
  // Counts and scientific notation have one digit before any point.
  uint64_t digits = static_cast<uint64_t>(*at - '0'), power = 0;
  if (digits > 9) return nullptr;
  const size_t whole = is_digit(at[1]) ? 1 + add_digits(at + 1, digits) : 1;
  if (whole > 15) return nullptr;
  if (ends_field(*(at += whole))) {
    number = static_cast<double>(static_cast<int64_t>(digits)) * kSigns[negative];
    return at;
  }
  int64_t exponent = 0;
  if (*at == '.') {
    const size_t room = digits ? 19 - whole : 19, fraction = add_digits(++at, digits);
    if (fraction > room) return nullptr;
    at += fraction;
    exponent = -static_cast<int64_t>(fraction);
  }
  if (lower(*at) == 'e') {
    const bool falls = at[1] == '-';
    const size_t length = read_eight(at = skip_sign(at + 1), power);
    if (length < 1 || length > 3) return nullptr;
    at += length;
    exponent += falls ? -static_cast<int64_t>(power) : static_cast<int64_t>(power);
  }
  if (!ends_field(*at)) return nullptr;
#ifdef __SIZEOF_INT128__
  // From 14 digits, so that all the numbers of a file in full precision take the same branch.
  if (digits >> 44 && exponent < 0 && exponent >= -27) {
    number = divided(digits, static_cast<int>(-exponent)) * kSigns[negative];
    return at;
  }
#endif
  // A double holds these digits and this power exactly, so their product is rounded just once.
  if (digits >> 53 || std::abs(exponent) > 22) return nullptr;
  const double scale = kPowers<double, 23>[std::abs(exponent)];
  const auto exact = static_cast<double>(static_cast<int64_t>(digits));
  number = (exponent < 0 ? exact / scale : exact * scale) * kSigns[negative];
  return at;
}

template <typename Number>
[[gnu::always_inline]] inline const char* read(const char* at, const char* end, Number& number) {
  const char* after = end - at >= kLookAhead ? read_usual(at, number) : nullptr;
  if (after) return after;
  // A copy, so that the caller's number can stay in a register.
  Number unusual{};
  after = read_any(at, end, unusual);
  number = unusual;
  return after;
}

}  // namespace spellings
