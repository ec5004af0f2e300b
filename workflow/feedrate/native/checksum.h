// A payload's checksum, XXH3 of 64 bits, and a copy that computes it on the way.
//
// The xxhash library does the work, except on long payloads with AVX2. A copy waits for memory, so
// there the arithmetic is nearly free: see docs/performance.md.
#pragma once
#include "kernel.h"

enum { STRIPE = 64, STRIPES = 16, BLOCK = STRIPE * STRIPES, SECRET = 192 };

// As `checksums.library`.
typedef struct {
  uint64_t (*xxh3)(const void *, size_t);
  uint8_t secret[SECRET];
} Library;

#ifdef AVX2
enum { PLACES = 4, BLOCKS_A_PLACE = 64 };

typedef struct {
  __m256i half[2];
} Lanes;

AVX2 static inline __m256i load(const uint8_t *from) { return _mm256_loadu_si256((void *)from); }

AVX2 static inline void add_stripe(Lanes *sum, uint8_t *to, const uint8_t *from, size_t at,
                                   const uint8_t *secret) {
  for (int n = 0; n < 2; n++) {
    __m256i data = load(from + at + 32 * n), keyed = _mm256_xor_si256(data, load(secret + 32 * n));
    if (to) _mm256_storeu_si256((void *)(to + at + 32 * n), data);
    __m256i product = _mm256_mul_epu32(keyed, _mm256_srli_epi64(keyed, 32));
    __m256i swapped = _mm256_shuffle_epi32(data, _MM_SHUFFLE(1, 0, 3, 2));
    sum->half[n] = _mm256_add_epi64(sum->half[n], _mm256_add_epi64(product, swapped));
  }
}

AVX2 static inline void end_block(Lanes *state, Lanes sum, const uint8_t *secret) {
  __m256i prime = _mm256_set1_epi64x(0x9E3779B1);
  for (int n = 0; n < 2; n++) {
    __m256i lanes = _mm256_add_epi64(state->half[n], sum.half[n]);
    lanes = _mm256_xor_si256(lanes, _mm256_srli_epi64(lanes, 47));
    lanes = _mm256_xor_si256(lanes, load(secret + SECRET - STRIPE + 32 * n));
    __m256i high = _mm256_mul_epu32(_mm256_srli_epi64(lanes, 32), prime);
    state->half[n] = _mm256_add_epi64(_mm256_mul_epu32(lanes, prime), _mm256_slli_epi64(high, 32));
  }
}

// The processor reads ahead only within a page, so several places at once keep memory busier. A
// block's sum does not depend on the blocks before it, so the sums can be joined afterwards.
AVX2 static inline void add_blocks(Lanes *state, uint8_t *to, const uint8_t *from, size_t start,
                                   size_t each, const uint8_t *secret) {
  Lanes sums[PLACES * BLOCKS_A_PLACE];
  for (size_t block = 0; block < each; block++) {
    Lanes own[PLACES] = {0};
    for (int stripe = 0; stripe < STRIPES; stripe++)
      for (int place = 0; place < PLACES; place++) {
        size_t at = start + (place * each + block) * BLOCK + stripe * STRIPE;
        __builtin_prefetch(from + at + 512);
        if (to) __builtin_prefetch(to + at + 512);
        add_stripe(own + place, to, from, at, secret + 8 * stripe);
      }
    for (int place = 0; place < PLACES; place++) sums[place * each + block] = own[place];
  }
  for (size_t block = 0; block < PLACES * each; block++) end_block(state, sums[block], secret);
}

// Of over 240 bytes, which it also copies unless `to` is NULL.
AVX2 static uint64_t checksum_avx2(uint8_t *to, const uint8_t *from, size_t size,
                                   const uint8_t *secret) {
  uint64_t words[] = {0xC2B2AE3D,         0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F,
                      0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x85EBCA77,
                      0x27D4EB2F165667C5, 0x9E3779B1};
  uint64_t hash = size * words[1], keys[8];
  Lanes state;
  memcpy(&state, words, sizeof state);
  size_t at = 0, each;
  while (to && (each = (size - 1 - at) / BLOCK / PLACES)) {
    each = each < BLOCKS_A_PLACE ? each : BLOCKS_A_PLACE;
    add_blocks(&state, to, from, at, each, secret);
    at += PLACES * each * BLOCK;
  }
  if (to) from = (uint8_t *)memcpy(to + at, from + at, size - at) - at;
  for (; size - at > BLOCK; at += BLOCK) {
    Lanes sum = {0};
    for (int n = 0; n < STRIPES; n++) add_stripe(&sum, NULL, from, at + n * STRIPE, secret + 8 * n);
    end_block(&state, sum, secret);
  }
  for (int n = 0; size - at > STRIPE; n++, at += STRIPE)
    add_stripe(&state, NULL, from, at, secret + 8 * n);
  add_stripe(&state, NULL, from, size - STRIPE, secret + SECRET - STRIPE - 7);

  memcpy(words, &state, sizeof words);
  memcpy(keys, secret + 11, sizeof keys);
  for (int n = 0; n < 8; n += 2) {
    __uint128_t product = (__uint128_t)(words[n] ^ keys[n]) * (words[n + 1] ^ keys[n + 1]);
    hash += (uint64_t)product ^ (uint64_t)(product >> 64);
  }
  hash = (hash ^ hash >> 37) * 0x165667919E3779F9;
  return hash ^ hash >> 32;
}
#endif

// Copies too, unless `to` is NULL. It is then the checksum of what arrived.
static uint64_t checksum(uint8_t *to, const uint8_t *from, size_t size, const Library *library) {
#ifdef AVX2
  if (size > 240 && HAS_AVX2()) return checksum_avx2(to, from, size, library->secret);
#endif
  return library->xxh3(to ? memcpy(to, from, size) : from, size);
}
