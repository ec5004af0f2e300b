// What all kernels share. Arguments are pointers and 64-bit integers, as `Kernel` passes them.
#pragma once
#include <stdint.h>
#include <string.h>
#include <time.h>

#define EXPORT __attribute__((visibility("default"))) int64_t
#define INLINE static inline __attribute__((always_inline))

INLINE int clamp(int value, int least, int most) {
  value = value < least ? least : value;
  return value > most ? most : value;
}

// `floor` would be a call on processors of the family's first kind.
INLINE int floor_of(double value) { return (int)value - ((int)value > value); }

static inline int64_t thread_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

// A build runs on any processor of its family. Code for AVX2 is chosen when it runs.
#if defined(__x86_64__) && !defined(WITHOUT_AVX2)
#include <immintrin.h>
#if __clang_major__ >= 14
#define AVX2 __attribute__((target("avx2,crc32")))
#else
#define AVX2 __attribute__((target("avx2")))
#endif
#define HAS_AVX2() __builtin_cpu_supports("avx2")

// The compilers on many clusters lack the intrinsics for these two.
AVX2 static inline __m256i load_halves(const void *low, const void *high) {
  __m256i first = _mm256_castsi128_si256(_mm_loadu_si128(low));
  return _mm256_inserti128_si256(first, _mm_loadu_si128(high), 1);
}

AVX2 static inline __m256i load_repeated(const void *four_bytes) {
  int32_t value;
  memcpy(&value, four_bytes, sizeof value);
  return _mm256_set1_epi32(value);
}
#endif
