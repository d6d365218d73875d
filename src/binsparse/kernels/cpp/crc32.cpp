// zlib's CRC-32, by folding with carry-less multiplication.
#include <array>
#include <cstring>
#include <utility>

#include "kernels.h"

#if defined(__x86_64__) && defined(__GNUC__)
#define CAN_FOLD 1
#include <immintrin.h>
#endif

namespace {

// Polynomials are reflected: bit 31 is x^0.
constexpr uint32_t times_x(uint32_t bits) { return (bits >> 1) ^ (bits & 1 ? 0xEDB88320u : 0); }

constexpr uint32_t times_x_to_the(int power, uint32_t bits) {
  for (; power; --power) bits = times_x(bits);
  return bits;
}

constexpr auto kTable = [] {
  std::array<uint32_t, 256> table{};
  for (uint32_t byte = 0; byte < 256; ++byte) table[byte] = times_x_to_the(8, byte);
  return table;
}();

uint32_t bytewise(uint32_t state, const uint8_t* bytes, size_t size) {
  for (size_t i = 0; i < size; ++i) state = kTable[(state ^ bytes[i]) & 0xFF] ^ (state >> 8);
  return state;
}

#ifdef CAN_FOLD
// Eight lanes of 16 bytes hide the latency of the multiplication.
constexpr size_t kLanes = 8, kStride = 16 * kLanes;

// What moves the two halves of a lane this many bytes onwards, modulo the polynomial.
template <int kBytes>
__m128i factors() {
  constexpr int64_t low = int64_t{times_x_to_the(8 * kBytes + 32, 1u << 31)} << 1;
  constexpr int64_t high = int64_t{times_x_to_the(8 * kBytes - 32, 1u << 31)} << 1;
  return _mm_set_epi64x(high, low);
}

__m128i load(const uint8_t* bytes) {
  return _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes));
}

__attribute__((target("pclmul"))) inline __m128i fold(__m128i lane, __m128i by, __m128i next) {
  return _mm_clmulepi64_si128(lane, by, 0x00) ^ _mm_clmulepi64_si128(lane, by, 0x11) ^ next;
}

// Newer processors multiply two lanes at once.
__attribute__((target("avx2,vpclmulqdq"))) void fold_pairs(__m128i* lanes, const uint8_t* bytes,
                                                           size_t strides) {
  const __m256i by = _mm256_broadcastsi128_si256(factors<kStride>());
  __m256i pairs[kLanes / 2];
  std::memcpy(pairs, lanes, kStride);
  for (; strides; --strides) {
    for (__m256i& pair : pairs) {
      pair = _mm256_clmulepi64_epi128(pair, by, 0x00) ^ _mm256_clmulepi64_epi128(pair, by, 0x11) ^
             _mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes));
      bytes += sizeof pair;
    }
  }
  std::memcpy(lanes, pairs, kStride);
}

// Or four, which on AMD's takes no longer.
__attribute__((target("avx512f,vpclmulqdq"))) void fold_fours(__m128i* lanes, const uint8_t* bytes,
                                                              size_t strides) {
  const __m512i by = _mm512_maskz_broadcast_i32x4(0xFFFF, factors<kStride>());
  __m512i fours[kLanes / 4];
  std::memcpy(fours, lanes, kStride);
  for (; strides; --strides) {
    for (__m512i& four : fours) {
      four = _mm512_clmulepi64_epi128(four, by, 0x00) ^ _mm512_clmulepi64_epi128(four, by, 0x11) ^
             _mm512_loadu_si512(bytes);
      bytes += sizeof four;
    }
  }
  std::memcpy(lanes, fours, kStride);
}

using WideFold = void (*)(__m128i*, const uint8_t*, size_t);

__attribute__((target("pclmul"))) uint32_t folded(uint32_t state, const uint8_t* bytes, size_t size,
                                                  WideFold wide) {
  const uint8_t* const end = bytes + size;
  __m128i lanes[kLanes];
  std::memcpy(lanes, bytes, kStride);
  lanes[0] ^= _mm_cvtsi32_si128(static_cast<int>(state));
  bytes += kStride;
  size_t strides = size / kStride - 1;
  if (wide) {
    wide(lanes, bytes, strides);
    bytes += std::exchange(strides, 0) * kStride;
  }
  for (; strides; --strides, bytes += kStride) {
    for (size_t n = 0; n < kLanes; ++n) {
      lanes[n] = fold(lanes[n], factors<kStride>(), load(bytes + 16 * n));
    }
  }
  __m128i last = lanes[0];
  for (size_t n = 1; n < kLanes; ++n) last = fold(last, factors<16>(), lanes[n]);
  for (; end - bytes >= 16; bytes += 16) last = fold(last, factors<16>(), load(bytes));
  // These 16 bytes leave the same remainder as all that came before.
  state = bytewise(0, reinterpret_cast<const uint8_t*>(&last), 16);
  return bytewise(state, bytes, static_cast<size_t>(end - bytes));
}

// A way of folding is used only once it has agreed with the table on this processor.
bool agrees(WideFold wide) {
  const auto* sample = reinterpret_cast<const uint8_t*>(kTable.data());
  return folded(1, sample, 1001, wide) == bytewise(1, sample, 1001);
}

bool can_fold = false;
WideFold widest = nullptr;
#endif

}  // namespace

uint32_t crc32_of(uint32_t running, const void* data, size_t size) {
  const auto* bytes = static_cast<const uint8_t*>(data);
#ifdef CAN_FOLD
  if (can_fold && size >= kStride) return ~folded(~running, bytes, size, widest);
#endif
  return ~bytewise(~running, bytes, size);
}

void bind_crc32(nb::module_& module) {
  module.attr("FOLDS_CRC") = false;
#ifdef CAN_FOLD
  can_fold = __builtin_cpu_supports("pclmul") && agrees(nullptr);
  if (can_fold && __builtin_cpu_supports("vpclmulqdq")) {
    if (__builtin_cpu_supports("avx2") && agrees(fold_pairs)) widest = fold_pairs;
    if (__builtin_cpu_supports("avx512f") && agrees(fold_fours)) widest = fold_fours;
  }
  module.attr("FOLDS_CRC") = can_fold;
#endif
  module.def("crc32", [](nb::handle object, uint32_t running) {
    const Buffer buffer(object, Buffer::kRead);
    const WithoutGil released(buffer.bytes());
    return crc32_of(running, buffer.data(), buffer.bytes());
  });
}
