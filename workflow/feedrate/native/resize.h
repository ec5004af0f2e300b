// Bilinear and bicubic resizing of RGB with antialiasing: down the columns, then along each row.
// Weights are integers, so the plain and the AVX2 code give the same pixels.
#pragma once
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

// Pixels are read SLACK bytes past a row's end, with no weight.
enum { BITS = 14, HALF = 1 << (BITS - 1), SLACK = 64 };

typedef struct {
  int side;  // the outputs. Up to a multiple of 4, more follow that have no weight.
  int taps;  // a multiple of 4
  int *first, *count;  // of the pixels under each output. `first` owns the memory of all three.
  int16_t *weights;  // `taps` for each output
} Filter;

// Pillow's: a triangle, or the cubic of Keys.
INLINE double weight_at(double distance, int cubic) {
  if (!cubic) return 1 - distance;
  if (distance < 1) return (1.5 * distance - 2.5) * distance * distance + 1;
  return ((2.5 - 0.5 * distance) * distance - 4) * distance + 2;
}

// For the stretch from `start` to `stop` of `size` pixels.
static int make_filter(Filter *filter, int side, double start, double stop, int size,
                       int reversed, int cubic) {
  double step = (stop - start) / side, reach = step > 1 ? step : 1, slope = 1 / reach;
  reach *= cubic ? 2 : 1;
  size_t padded = (side + 3) & ~3;
  filter->side = side, filter->taps = ((int)ceil(2 * reach) + 3) & ~3;
  if (!(filter->first = calloc(padded, 2 * sizeof(int) + filter->taps * sizeof(int16_t)))) return 0;
  filter->count = filter->first + padded;
  filter->weights = (int16_t *)(filter->count + padded);
  for (int n = 0; n < side; n++) {
    double centre = start + ((reversed ? side - 1 - n : n) + 0.5) * step, total = 0, sum = 0;
    int first = centre - reach + 0.5, end = centre + reach + 0.5, given = 0;
    first = first < 0 ? 0 : first;
    end = end > size ? size : end;
    end = end > first + filter->taps ? first + filter->taps : end;
    for (int at = first; at < end; at++) total += weight_at(fabs(at + 0.5 - centre) * slope, cubic);
    // Rounding the running sum makes the weights add up exactly.
    for (int at = first; at < end; at++) {
      sum += weight_at(fabs(at + 0.5 - centre) * slope, cubic);
      int due = floor_of(sum / total * (1 << BITS) + 0.5);
      filter->weights[n * filter->taps + at - first] = due - given;
      given = due;
    }
    filter->first[n] = first, filter->count[n] = end - first;
  }
  return 1;
}

static void blend_rows(const uint8_t *rows, size_t stride, int bytes, const int16_t *weights,
                       int count, uint8_t *restrict out) {
  for (int at = 0; at < bytes; at += 32) {
    int32_t sums[32] = {0};
    for (int row = 0; row < count; row++)
      for (int n = 0; n < 32; n++) sums[n] += weights[row] * rows[row * stride + at + n];
    for (int n = 0; n < 32; n++) out[at + n] = clamp((sums[n] + HALF) >> BITS, 0, 255);
  }
}

static void blend_columns(const uint8_t *row, const Filter *filter, uint8_t *restrict out) {
  for (int n = 0; n < filter->side; n++) {
    const uint8_t *pixel = row + 3 * filter->first[n];
    int32_t sums[3] = {HALF, HALF, HALF};
    for (int tap = 0; tap < filter->count[n]; tap++, pixel += 3)
      for (int c = 0; c < 3; c++) sums[c] += filter->weights[n * filter->taps + tap] * pixel[c];
    for (int c = 0; c < 3; c++) *out++ = clamp(sums[c] >> BITS, 0, 255);
  }
}

#ifdef AVX2
AVX2 static void blend_rows_avx2(const uint8_t *rows, size_t stride, int bytes,
                                 const int16_t *weights, int count, uint8_t *out) {
  __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(HALF);
  for (int at = 0; at < bytes; at += 32) {
    __m256i sums[4] = {half, half, half, half};
    for (int row = 0; row < count; row += 2) {
      const uint8_t *upper = rows + row * stride + at;
      __m256i one = _mm256_loadu_si256((const void *)upper);
      __m256i two = _mm256_loadu_si256((const void *)(row + 1 < count ? upper + stride : upper));
      __m256i pair = load_repeated(weights + row);
      __m256i both[2] = {_mm256_unpacklo_epi8(one, two), _mm256_unpackhi_epi8(one, two)};
      for (int n = 0; n < 4; n++) {
        __m256i wide = n % 2 ? _mm256_unpackhi_epi8(both[n / 2], zero)
                             : _mm256_unpacklo_epi8(both[n / 2], zero);
        sums[n] = _mm256_add_epi32(sums[n], _mm256_madd_epi16(wide, pair));
      }
    }
    for (int n = 0; n < 4; n++) sums[n] = _mm256_srai_epi32(sums[n], BITS);
    _mm256_storeu_si256((void *)(out + at),
                        _mm256_packus_epi16(_mm256_packs_epi32(sums[0], sums[1]),
                                            _mm256_packs_epi32(sums[2], sums[3])));
  }
}

// Two rows at once, one in each half of a vector, so that they share their weights.
AVX2 static inline void blend_columns_avx2(const uint8_t *upper, const uint8_t *lower,
                                           Filter filter, int taps, uint8_t *out, uint8_t *below) {
#define TWICE(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)
  __m256i near = TWICE(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1);
  __m256i far = TWICE(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1);
  __m256i tight = TWICE(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1);
  for (int n = 0; n < filter.side; n += 4, out += 12, below += 12) {
    __m256i sums[4];
    for (int k = 0; k < 4; k++) {
      const int16_t *weights = filter.weights + (n + k) * taps;
      __m256i sum = _mm256_set1_epi32(HALF);
      for (int tap = 0, at = 3 * filter.first[n + k]; tap < taps; tap += 4, at += 12) {
        __m256i four = load_halves(upper + at, lower + at);
        __m256i first = load_repeated(weights + tap);
        __m256i second = load_repeated(weights + tap + 2);
        sum = _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_shuffle_epi8(four, near), first));
        sum = _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_shuffle_epi8(four, far), second));
      }
      sums[k] = _mm256_srai_epi32(sum, BITS);
    }
    __m256i pixels = _mm256_packus_epi16(_mm256_packs_epi32(sums[0], sums[1]),
                                         _mm256_packs_epi32(sums[2], sums[3]));
    pixels = _mm256_shuffle_epi8(pixels, tight);
    __m128i halves[2] = {_mm256_castsi256_si128(pixels), _mm256_extracti128_si256(pixels, 1)};
    if (n + 4 <= filter.side) {
      memcpy(below, halves + 1, 12), memcpy(out, halves, 12);
    } else {
      __m128i rest[2] = {halves[0], halves[1]};
      memcpy(below, rest + 1, 3 * (filter.side - n)), memcpy(out, rest, 3 * (filter.side - n));
    }
  }
}

AVX2 static void resize_avx2(const uint8_t *pixels, size_t stride, int width, const Filter *across,
                             const Filter *down, uint8_t *lines[2], uint8_t *out,
                             size_t out_stride) {
  int side = down->side;
  for (int y = 0; y < side; y += 2, out += 2 * out_stride) {
    for (int n = y; n < y + 2; n++)
      blend_rows_avx2(pixels + down->first[n] * stride, stride, 3 * width,
                      down->weights + n * down->taps, down->count[n], lines[n - y]);
    uint8_t *below = y + 1 < side ? out + out_stride : out;  // the upper row is written last
    if (across->taps == 4)  // the usual cases, which then need no loop
      blend_columns_avx2(lines[0], lines[1], *across, 4, out, below);
    else if (across->taps == 8)
      blend_columns_avx2(lines[0], lines[1], *across, 8, out, below);
    else
      blend_columns_avx2(lines[0], lines[1], *across, across->taps, out, below);
  }
}
#endif

static int resize(const uint8_t *pixels, size_t stride, int width, const Filter *across,
                  const Filter *down, uint8_t *out, size_t out_stride) {
  size_t room = 3 * (size_t)(width + across->taps) + SLACK;
  uint8_t *line = calloc(2, room);
  if (!line) return 0;
#ifdef AVX2
  if (HAS_AVX2())
    resize_avx2(pixels, stride, width, across, down, (uint8_t *[]){line, line + room}, out,
                out_stride);
  else
#endif
    for (int y = 0; y < down->side; y++) {
      blend_rows(pixels + down->first[y] * stride, stride, 3 * width,
                 down->weights + y * down->taps, down->count[y], line);
      blend_columns(line, across, out + y * out_stride);
    }
  free(line);
  return 1;
}
