// Vector instructions, chosen at run time.
#pragma once

#include <cstdint>  // It says whether the C library is glibc.

// Compiles a function again for AVX2 and AVX-512; the loader picks the best copy that can run.
// Put it on a plain function that does not throw, and let templates be inlined into that.
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__has_attribute)
#if __has_attribute(target_clones)
#if __GNUC__ >= 12
#define MULTIVERSIONED __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#else
#define MULTIVERSIONED __attribute__((target_clones("avx2", "default")))
#endif
#endif
#endif
#ifndef MULTIVERSIONED
#define MULTIVERSIONED
#endif

#ifdef __GNUC__
#define ALWAYS_INLINE __attribute__((always_inline)) inline
// A short loop that is unrolled first may never become one vector instruction.
#define NO_UNROLL _Pragma("GCC unroll 1")
#else
#define ALWAYS_INLINE inline
#define NO_UNROLL
#endif

// The number of the lowest bit that is set.
ALWAYS_INLINE unsigned lowest_bit(uint64_t bits) {
#ifdef __GNUC__
  return static_cast<unsigned>(__builtin_ctzll(bits));
#else
  unsigned number = 0;
  while (!(bits >> number & 1)) ++number;
  return number;
#endif
}
