// The packed codec, as spec/format.md defines it. The extension and the HDF5 plugin share it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "vectors.h"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The kernels are for little-endian processors."
#endif

namespace packed {

constexpr size_t kRun = 256, kLanes = 8, kBlock = 2048;
enum Mode : uint8_t { kRaw, kOffsets, kSteps, kWholeFloats };
struct RunHeader {
  uint8_t mode, bits, range_bits, exceptions;
};
struct ChunkHeader {
  uint32_t count, width;
};

template <typename Word>
using Float = std::conditional_t<sizeof(Word) == 4, float, double>;

template <typename T>
ALWAYS_INLINE T load(const void* source) {
  T value;
  std::memcpy(&value, source, sizeof value);
  return value;
}

ALWAYS_INLINE uint32_t mask_of(unsigned bits) {
  return static_cast<uint32_t>((uint64_t{1} << bits) - 1);
}

// From the exponent of a float, since that has a vector instruction.
ALWAYS_INLINE uint32_t bit_length(uint32_t value) {
  // With no two neighbouring bits set, it cannot round up to the next power of two.
  const auto half = static_cast<float>(static_cast<int32_t>((value >> 1) & ~(value >> 2)));
  return std::max(load<uint32_t>(&half) >> 23, 125 + std::min(value, 1u)) - 125;
}

ALWAYS_INLINE size_t high_bytes(unsigned bits, unsigned range_bits) {
  return (range_bits - bits + 7) / 8;
}

constexpr size_t count_blocks(size_t count) { return (count + kBlock - 1) / kBlock; }

constexpr size_t largest_chunk(size_t count, size_t width) {
  return sizeof(ChunkHeader) + count_blocks(count) * (4 + kBlock / kRun * sizeof(RunHeader)) +
         count * width;
}

// The width that makes a run of codes smallest, and how many of them need more.
ALWAYS_INLINE void choose_width(const uint32_t* codes, uint8_t* lengths, RunHeader& header) {
  uint8_t longest = 0;
  for (size_t i = 0; i < kRun; ++i) {
    lengths[i] = static_cast<uint8_t>(bit_length(codes[i]));
    longest = std::max(longest, lengths[i]);
  }
  header.bits = longest, header.exceptions = 0;
  size_t least = 32 * size_t{longest};
  for (uint8_t bits = longest; bits--;) {
    uint8_t fitting = 0;
    for (size_t i = 0; i < kRun; ++i)
      fitting = static_cast<uint8_t>(fitting + (lengths[i] <= bits));
    const size_t wider = kRun - fitting,
                 patches = wider * (1 + high_bytes(bits, header.range_bits));
    if (patches >= least || !fitting) break;  // Fewer bits only make it worse.
    if (32 * bits + patches < least) {
      least = 32 * bits + patches;
      header.bits = bits, header.exceptions = static_cast<uint8_t>(wider);
    }
  }
}

ALWAYS_INLINE uint8_t* write_codes(const uint32_t* codes, const uint8_t* lengths, RunHeader header,
                                   uint8_t* out) {
  const unsigned bits = header.bits;
  const uint32_t mask = mask_of(bits);
  uint32_t word[kLanes] = {};
  for (unsigned row = 0, filled = 0; bits && row < kRun / kLanes; ++row) {
    const uint32_t* code = codes + row * kLanes;
    NO_UNROLL for (size_t n = 0; n < kLanes; ++n) word[n] |= (code[n] & mask) << filled;
    if ((filled += bits) < 32) continue;
    std::memcpy(out, word, sizeof word);
    out += sizeof word, filled -= 32;
    NO_UNROLL for (size_t n = 0; n < kLanes; ++n) word[n] =
        (code[n] & mask) >> (bits - filled - 1) >> 1;
  }
  if (!header.exceptions) return out;
  uint8_t is_wide[kRun], places[kRun];
  for (size_t i = 0; i < kRun; ++i) is_wide[i] = lengths[i] > header.bits;
  size_t count = 0;
  for (size_t first = 0; first < kRun; first += 64) {
    uint64_t flags = 0;
    for (size_t n = 0; n < 64; n += 8) {  // The product gathers eight flags in its top byte.
      flags |= (load<uint64_t>(is_wide + first + n) * 0x0102040810204080 >> 56) << n;
    }
    for (; flags; flags &= flags - 1)
      places[count++] = static_cast<uint8_t>(first + lowest_bit(flags));
  }
  std::memcpy(out, places, count);
  out += count;
  for (size_t byte = 0; byte < high_bytes(bits, header.range_bits); ++byte) {
    for (size_t n = 0; n < count; ++n)
      *out++ = static_cast<uint8_t>(codes[places[n]] >> (bits + 8 * byte));
  }
  return out;
}

// Replaces the bits of floats by their values, if all are whole and well within an int32.
template <typename Word, typename Signed>
ALWAYS_INLINE bool to_whole_numbers(Signed* items) {
  constexpr Word kLimit = static_cast<Word>(sizeof(Word) == 4 ? 0x4E800000 : 0x41D0000000000000);
  Signed whole[kRun];
  Word largest = 0, changed = 0;
  for (size_t i = 0; i < kRun; ++i) {
    largest = std::max<Word>(largest, static_cast<Word>(items[i]) << 1 >> 1);
  }
  if (largest >= kLimit) return false;  // 2^30, and so infinities and NaN too.
  for (size_t i = 0; i < kRun; ++i) {
    const auto number = static_cast<int32_t>(load<Float<Word>>(items + i));
    const auto again = static_cast<Float<Word>>(number);
    changed |= load<Word>(&again) ^ static_cast<Word>(items[i]);
    whole[i] = number;
  }
  if (!changed) std::memcpy(items, whole, sizeof whole);
  return !changed;
}

template <typename Word>
ALWAYS_INLINE uint8_t* pack_run(const uint8_t* source, size_t count, bool is_float, uint8_t* out) {
  using Signed = std::make_signed_t<Word>;
  Signed items[kRun];
  std::memcpy(items, source, count * sizeof(Word));
  std::fill(items + count, items + kRun, items[0]);
  RunHeader header{kOffsets, 0, 0, 0};
  if constexpr (sizeof(Word) >= 4) {
    if (is_float && to_whole_numbers<Word>(items)) header.mode = kWholeFloats;
  }
  Signed least = items[0], most = items[0];
  for (size_t i = 0; i < kRun; ++i) {
    least = std::min(least, items[i]), most = std::max(most, items[i]);
  }
  const auto base = static_cast<Word>(least);
  const uint64_t range = static_cast<Word>(static_cast<Word>(most) - base);
  if (range <= UINT32_MAX) {
    header.range_bits = static_cast<uint8_t>(bit_length(static_cast<uint32_t>(range)));
    uint32_t offsets[kRun], steps[kRun];
    for (size_t i = 0; i < kRun; ++i) {
      offsets[i] = static_cast<uint32_t>(static_cast<Word>(static_cast<Word>(items[i]) - base));
    }
    if (!is_float) {
      const uint32_t mask = mask_of(header.range_bits);
      steps[0] = offsets[0];
      for (size_t i = 1; i < kRun; ++i) steps[i] = (offsets[i] - offsets[i - 1] - 1) & mask;
      std::fill(steps + count, steps + kRun, 0);
      int64_t gain = 0;
      for (size_t i = 0; i < kRun; ++i) gain += int64_t{offsets[i]} - int64_t{steps[i]};
      if (gain > 0) header.mode = kSteps;
    }
    const uint32_t* codes = header.mode == kSteps ? steps : offsets;
    uint8_t lengths[kRun];
    choose_width(codes, lengths, header);
    const size_t size = sizeof base + 32 * size_t{header.bits} +
                        header.exceptions * (1 + high_bytes(header.bits, header.range_bits));
    if (8 * size <= 7 * count * sizeof(Word)) {  // A smaller gain is not worth the unpacking.
      std::memcpy(out, &header, sizeof header);
      std::memcpy(out + sizeof header, &base, sizeof base);
      return write_codes(codes, lengths, header, out + sizeof header + sizeof base);
    }
  }
  std::memset(out, kRaw, sizeof header);
  std::memcpy(out + sizeof header, source, count * sizeof(Word));
  return out + sizeof header + count * sizeof(Word);
}

// Turns steps into offsets. Sums of eight neighbours come first, so that every loop is vectorised.
ALWAYS_INLINE void add_steps(uint32_t* codes) {
  alignas(64) uint32_t one[16 + kRun], other[16 + kRun];
  std::fill(one, one + 16, 0), std::fill(other, other + 16, 0);
  for (size_t i = 0; i < kRun; ++i) one[16 + i] = codes[i] + 1;
  for (size_t i = 16; i < 16 + kRun; ++i) other[i] = one[i] + one[i - 1] + one[i - 2] + one[i - 3];
  for (size_t i = 0; i < kRun; ++i) codes[i] = other[16 + i] + other[12 + i];
  for (size_t i = 0; i < kLanes; ++i) codes[i] -= 1;
  for (size_t i = kLanes; i < kRun; ++i) codes[i] += codes[i - kLanes];
}

// Returns where the run ends, or null if it is invalid or overruns `end`.
template <typename Word>
ALWAYS_INLINE const uint8_t* unpack_run(const uint8_t* data, const uint8_t* end, size_t count,
                                        Word* __restrict items) {
  size_t room = static_cast<size_t>(end - data);
  if (room < sizeof(RunHeader)) return nullptr;
  const auto header = load<RunHeader>(data);
  data += sizeof header, room -= sizeof header;
  if (header.mode == kRaw) {
    if (room < count * sizeof(Word)) return nullptr;
    std::memcpy(items, data, count * sizeof(Word));
    return data + count * sizeof(Word);
  }
  const unsigned bits = header.bits, range_bits = header.range_bits;
  if (header.mode > (sizeof(Word) < 4 ? kSteps : kWholeFloats) || range_bits > 32 ||
      bits > range_bits) {
    return nullptr;
  }
  const size_t exceptions = header.exceptions, planes = high_bytes(bits, range_bits);
  if (room < sizeof(Word) + 32 * bits + exceptions * (1 + planes)) return nullptr;
  const auto base = load<Word>(data);
  data += sizeof base;

  alignas(64) uint32_t codes[kRun];
  const uint32_t mask = mask_of(bits), range_mask = mask_of(range_bits);
  if (!bits) std::fill(codes, codes + kRun, 0);
  for (unsigned row = 0; bits && row < kRun / kLanes; ++row) {
    // The second word is the first again unless the code straddles them; then the mask drops it.
    const uint8_t *low = data + row * bits / 32 * 32,
                  *high = data + (row * bits + bits - 1) / 32 * 32;
    const unsigned shift = row * bits % 32;
    NO_UNROLL for (size_t n = 0; n < kLanes; ++n) {
      codes[row * kLanes + n] = (load<uint32_t>(low + 4 * n) >> shift | load<uint32_t>(high + 4 * n)
                                                                            << 1 << (31 - shift)) &
                                mask;
    }
  }
  const uint8_t* places = data + 32 * bits;
  data = places + exceptions;
  for (size_t byte = 0; byte < planes; ++byte) {
    for (size_t n = 0; n < exceptions; ++n)
      codes[places[n]] |= uint32_t{*data++} << (bits + 8 * byte);
  }

  if (header.mode == kSteps) add_steps(codes);
  if constexpr (sizeof(Word) >= 4) {
    if (header.mode == kWholeFloats) {
      for (size_t i = 0; i < kRun; ++i) {
        const uint32_t whole = static_cast<uint32_t>(base) + (codes[i] & range_mask);
        const auto number = static_cast<Float<Word>>(static_cast<int32_t>(whole));
        items[i] = load<Word>(&number);
      }
      return data;
    }
  }
  for (size_t i = 0; i < kRun; ++i) items[i] = static_cast<Word>(base + (codes[i] & range_mask));
  return data;
}

template <typename Word>
ALWAYS_INLINE bool unpack_words(const uint8_t* data, size_t size, size_t count, void* target,
                                size_t kept) {
  const uint8_t* end = data + size;
  Word *out = static_cast<Word*>(target), last[kRun];
  for (size_t first = 0; first < count; first += kRun) {
    const bool is_whole = first + kRun <= kept;
    data = unpack_run(data, end, std::min(kRun, count - first), is_whole ? out + first : last);
    if (!data) return false;
    if (!is_whole && first < kept) std::memcpy(out + first, last, (kept - first) * sizeof(Word));
  }
  return data == end;
}

// Whether the bytes are exactly the runs of `count` items, of which `out` takes the first `kept`.
MULTIVERSIONED static bool unpack(const uint8_t* data, size_t size, size_t count, size_t width,
                                  void* out, size_t kept) {
  if (kept > count) return false;
  if (width == 1) return unpack_words<uint8_t>(data, size, count, out, kept);
  if (width == 2) return unpack_words<uint16_t>(data, size, count, out, kept);
  if (width == 4) return unpack_words<uint32_t>(data, size, count, out, kept);
  return width == 8 && unpack_words<uint64_t>(data, size, count, out, kept);
}

// Writes a chunk into `largest_chunk` bytes, and returns its size. The width is 1, 2, 4 or 8.
MULTIVERSIONED static size_t pack(const uint8_t* items, ChunkHeader header, bool is_float,
                                  uint8_t* chunk) {
  std::memcpy(chunk, &header, sizeof header);
  uint8_t *ends = chunk + sizeof header, *out = ends + 4 * count_blocks(header.count);
  for (size_t first = 0; first < header.count; first += kRun) {
    const uint8_t* run = items + first * header.width;
    const size_t count = std::min(kRun, header.count - first);
    out = header.width == 1   ? pack_run<uint8_t>(run, count, is_float, out)
          : header.width == 2 ? pack_run<uint16_t>(run, count, is_float, out)
          : header.width == 4 ? pack_run<uint32_t>(run, count, is_float, out)
                              : pack_run<uint64_t>(run, count, is_float, out);
    const auto end = static_cast<uint32_t>(out - chunk);
    std::memcpy(ends + first / kBlock * sizeof end, &end, sizeof end);
  }
  return static_cast<size_t>(out - chunk);
}

constexpr bool can_pack(size_t bytes, size_t width) {
  return (width == 1 || width == 2 || width == 4 || width == 8) && bytes % width == 0 &&
         bytes <= size_t{1} << 31;
}

}  // namespace packed
