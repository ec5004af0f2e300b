// What all kernels share. Arguments are pointers and 64-bit integers, as `Kernel` passes them.
#pragma once
#include <stdint.h>

#define EXPORT __attribute__((visibility("default"))) int64_t

// A build runs on any processor of its family. Code for AVX2 is chosen when it runs.
#if defined(__x86_64__) && !defined(WITHOUT_AVX2)
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2")))
#define HAS_AVX2() __builtin_cpu_supports("avx2")
#endif
