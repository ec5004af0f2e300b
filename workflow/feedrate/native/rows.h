// Puts decoded rows of a frame into its batch, jittered or unpacked and flipped in the same pass.
#pragma once
#include <string.h>

#include "kernel.h"


enum { STRIP = 16 };  // rows that are decoded at a time, and put while they are in the cache
enum { AS_STORED, COLOURS, DEPTH, FLOW };     // as in workloads/clips/native.py
enum { FLOW_ZERO = 32768, FLOW_STEPS = 64 };  // as in workloads/modalities.py
enum { JITTER_BITS = 12, JITTER_HALF = 1 << 11 };  // as in workloads/jitter.py

typedef struct {
  int64_t height, width, channels, value_bytes;
} Form;

typedef struct {
  Form form;  // of the file
  int64_t meaning, flip_x, flip_y, timed, spent_ns;
  int32_t matrix[12];  // `Jitter.in_steps`
  uint8_t *out, *mask;
} Target;

INLINE void paint(const uint8_t *restrict row, int64_t from, int64_t width, int64_t step,
                  int mirrored, const int32_t *restrict matrix, uint8_t *restrict out) {
  for (int64_t x = from; x < width; x++) {
    const uint8_t *pixel = row + (mirrored ? width - 1 - x : x) * step;
    for (int channel = 0; channel < 3; channel++) {
      const int32_t *own = matrix + 4 * channel;
      int sum = own[3] + JITTER_HALF;
      for (int n = 0; n < 3; n++) sum += (int16_t)own[n] * pixel[n];
      int value = sum >> JITTER_BITS;
      out[3 * x + channel] = value < 0 ? 0 : value > 255 ? 255 : value;
    }
  }
}

#ifdef AVX2
// Eight pixels at a time, four in each half of a register. Gives how many it has done.
AVX2 static int64_t paint_eights(const uint8_t *row, int64_t width, int64_t step, int mirrored,
                                 const int32_t *matrix, uint8_t *out) {
  // The later four are loaded by their end, so that no byte after the row is read.
  int late = 8 * step - 16, first = mirrored ? late : 0, second = late - first;
  int32_t places[2][8];  // of red beside green, and of blue alone, each widened to 16 bits
  for (int n = 0; n < 8; n++) {
    int red = (mirrored ? 7 - n : n) * step - (n < 4 ? first : second);
    places[0][n] = ~0xFF00FF | (red + 1) << 16 | red;
    places[1][n] = ~0xFF | (red + 2);
  }
  __m256i pairs = _mm256_loadu_si256((const __m256i *)places[0]);
  __m256i blues = _mm256_loadu_si256((const __m256i *)places[1]);
  __m256i by_pixel = _mm256_broadcastsi128_si256(
      _mm_setr_epi8(0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, 0, 0, 0, 0));
  __m256i of_pair[3], of_blue[3], offset[3];
  for (int channel = 0; channel < 3; channel++, matrix += 4) {
    of_pair[channel] = _mm256_set1_epi32((uint32_t)matrix[1] << 16 | (uint16_t)matrix[0]);
    of_blue[channel] = _mm256_set1_epi32(matrix[2]);
    offset[channel] = _mm256_set1_epi32(matrix[3] + JITTER_HALF);
  }
  int64_t x = 0;
  for (; x + 8 <= width; x += 8, out += 24) {
    const uint8_t *eight = row + (mirrored ? width - 8 - x : x) * step;
    __m256i bytes = load_halves(eight + first, eight + second);
    __m256i pair = _mm256_shuffle_epi8(bytes, pairs), blue = _mm256_shuffle_epi8(bytes, blues);
    __m256i made[3];
    for (int channel = 0; channel < 3; channel++) {
      __m256i sum = _mm256_add_epi32(_mm256_madd_epi16(pair, of_pair[channel]),
                                     _mm256_madd_epi16(blue, of_blue[channel]));
      made[channel] = _mm256_srai_epi32(_mm256_add_epi32(sum, offset[channel]), JITTER_BITS);
    }
    bytes = _mm256_packus_epi16(_mm256_packs_epi32(made[0], made[1]),
                                _mm256_packs_epi32(made[2], made[2]));
    bytes = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(bytes, by_pixel),
                                        _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0));
    _mm_storeu_si128((__m128i *)out, _mm256_castsi256_si128(bytes));
    _mm_storel_epi64((__m128i *)(out + 16), _mm256_extracti128_si256(bytes, 1));
  }
  return x;
}
#endif

// A pixel has `step` bytes, 3 or 4, which start with R, G and B.
static void put_colours(const uint8_t *row, int64_t width, int step, int mirrored,
                        const int32_t *matrix, uint8_t *out) {
  int64_t done = 0;
#ifdef AVX2
  if (HAS_AVX2()) done = paint_eights(row, width, step, mirrored, matrix, out);
#endif
  // With constants, a compiler can vectorise it.
  if (step == 3 && mirrored) paint(row, done, width, 3, 1, matrix, out);
  if (step == 3 && !mirrored) paint(row, done, width, 3, 0, matrix, out);
  if (step == 4 && mirrored) paint(row, done, width, 4, 1, matrix, out);
  if (step == 4 && !mirrored) paint(row, done, width, 4, 0, matrix, out);
}

// A pixel is R, G, B, A, and as B, G, R, A these are the bytes of a little-endian float.
static void put_depth(const uint8_t *row, int64_t width, int mirrored, uint32_t *restrict out) {
  for (int64_t x = 0; x < width; x++) {
    uint32_t word;
    memcpy(&word, row + 4 * x, 4);
    word = (word & 0xFF00FF00) | (word >> 16 & 0xFF) | (word & 0xFF) << 16;
    out[mirrored ? width - 1 - x : x] = word;
  }
}

// A pixel is the mask, y and x, each of 16 big-endian bits. A flip negates its own component.
static void put_flow(const uint8_t *row, int64_t width, int mirrored, int upturned,
                     float *restrict out, uint8_t *restrict mask) {
  float across = (mirrored ? -1.f : 1.f) / FLOW_STEPS, down = (upturned ? -1.f : 1.f) / FLOW_STEPS;
  for (int64_t x = 0; x < width; x++) {
    const uint8_t *pixel = row + 6 * (mirrored ? width - 1 - x : x);
    out[2 * x] = ((pixel[4] << 8 | pixel[5]) - FLOW_ZERO) * across;
    out[2 * x + 1] = ((pixel[2] << 8 | pixel[3]) - FLOW_ZERO) * down;
    mask[x] = pixel[1];
  }
}

// With `swapped`, the two bytes of each value change places.
INLINE void put_as_stored(const uint8_t *row, int64_t width, int step, int swapped, int mirrored,
                          uint8_t *restrict out) {
  for (int64_t x = 0; x < width; x++)
    for (int n = 0; n < step; n++)
      out[x * step + n] = row[(mirrored ? width - 1 - x : x) * step + (n ^ swapped)];
}

static int64_t out_step(const Target *target) {
  int64_t steps[] = {target->form.channels * target->form.value_bytes, 3, 4, 8};
  return steps[target->meaning];
}

// `count` rows from row `top` on, which lie `pitch` bytes apart and have `step` bytes a pixel.
static void put_rows(Target *target, int64_t top, int64_t count, const uint8_t *row, int64_t pitch,
                     int step) {
  int64_t width = target->form.width, mirrored = target->flip_x;
  if (target->timed) target->spent_ns -= thread_ns();
  for (int64_t y = top; y < top + count; y++, row += pitch) {
    int64_t before = (target->flip_y ? target->form.height - 1 - y : y) * width;
    uint8_t *out = target->out + before * out_step(target);
    if (target->meaning == COLOURS)
      put_colours(row, width, step, mirrored, target->matrix, out);
    else if (target->meaning == DEPTH)
      put_depth(row, width, mirrored, (uint32_t *)out);
    else if (target->meaning == FLOW)
      put_flow(row, width, mirrored, target->flip_y, (float *)out, target->mask + before);
    else if (step == 1)
      put_as_stored(row, width, 1, 0, mirrored, out);
    else
      put_as_stored(row, width, step, target->form.value_bytes == 2, mirrored, out);
  }
  if (target->timed) target->spent_ns += thread_ns();
}
