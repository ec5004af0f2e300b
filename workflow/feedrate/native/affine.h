// Rotation, shear and translation. The matrix takes a pixel's centre in the result to the source.
#pragma once
#include "placement.h"

// As `steps.EDGES`. Pillow cuts the picture off sharply. torchvision blends a tensor's edge with
// black, and then once more with the fill if there is one.
enum { SHARP, BLENDED, BLENDED_WITH_FILL };
enum { PHASES = 256, WEIGHT_BITS = 10, BORDER = 3, POINT = 32 };

// Four weights for each place between two pixels. The cubic is that of Pillow's `transform`.
static void make_phases(int cubic, int16_t weights[PHASES][4]) {
  for (int n = 0; n < PHASES; n++) {
    double d = (double)n / PHASES, one = 1 << WEIGHT_BITS;
    int16_t *own = weights[n];
    own[0] = cubic ? floor_of(one * ((2 - d) * d - 1) * d + 0.5) : 0;
    own[2] = floor_of(one * (cubic ? ((1 - d) * d + 1) * d : d) + 0.5);
    own[3] = cubic ? floor_of(one * (d - 1) * d * d + 0.5) : 0;
    own[1] = one - own[0] - own[2] - own[3];
  }
}

// A run of pixels in a row of the result, and their places in the source in fixed point.
typedef struct {
  int first, count;
  int64_t x, y, step_x, step_y;
} Run;

INLINE int64_t fixed(double value) { return llround(value * ((int64_t)1 << POINT)); }

// The pixels of a row whose place is in the source, or up to `margin` outside it.
static Run run_inside(const double *m, int row, Image in, int width, double margin) {
  double x = m[0] / 2 + m[1] * (row + 0.5) + m[2], y = m[3] / 2 + m[4] * (row + 0.5) + m[5];
#define INSIDE(n)                                                        \
  (x + m[0] * (n) >= -margin && x + m[0] * (n) < in.width + margin && \
   y + m[3] * (n) >= -margin && y + m[3] * (n) < in.height + margin)
  int first = 0, end = width;
  while (first < end && !INSIDE(first)) first++;
  while (first < end && !INSIDE(end - 1)) end--;
  if (first == end) return (Run){0};
  return (Run){first, end - first, fixed(x + m[0] * first), fixed(y + m[3] * first), fixed(m[0]),
               fixed(m[3])};
}

static void nearest_run(Image in, Run run, uint8_t *out) {
  for (int n = 0; n < run.count; n++, run.x += run.step_x, run.y += run.step_y, out += in.bytes) {
    int x = clamp(run.x >> POINT, 0, in.width - 1), y = clamp(run.y >> POINT, 0, in.height - 1);
    copy_pixel(out, pixel_of(in, x, y), in.bytes);
  }
}

#define PHASE(place) ((place) >> (POINT - 8) & (PHASES - 1))

// The run's places are those of the first of 4 × 4 pixels.
static void cubic_run(Image in, Run run, int16_t weights[PHASES][4], int half, uint8_t *out) {
  for (int n = 0; n < run.count; n++, run.x += run.step_x, run.y += run.step_y) {
    const uint8_t *corner = pixel_of(in, run.x >> POINT, run.y >> POINT);
    const int16_t *across = weights[PHASE(run.x)], *down = weights[PHASE(run.y)];
    for (int c = 0; c < 3; c++) {
      int sum = half;
      for (int y = 0; y < 4; y++)
        for (int x = 0; x < 4; x++) sum += down[y] * across[x] * corner[y * in.stride + 3 * x + c];
      *out++ = clamp(sum >> 2 * WEIGHT_BITS, 0, 255);
    }
  }
}

#ifdef AVX2
// It writes a byte past the run.
AVX2 static void cubic_run_avx2(Image in, Run run, int16_t weights[PHASES][4], int half,
                                uint8_t *out) {
  __m256i near = TWICE(0, -1, 3, -1, 1, -1, 4, -1, 2, -1, 5, -1, -1, -1, -1, -1);
  __m256i far = TWICE(6, -1, 9, -1, 7, -1, 10, -1, 8, -1, 11, -1, -1, -1, -1, -1);
  __m256i halves = _mm256_setr_epi32(0, 0, 0, 0, 1, 1, 1, 1), two = _mm256_set1_epi32(2);
  for (int n = 0; n < run.count; n++, run.x += run.step_x, run.y += run.step_y, out += 3) {
    const uint8_t *corner = in.pixels + (run.y >> POINT) * in.stride + 3 * (run.x >> POINT);
    const int16_t *across = weights[PHASE(run.x)];
    __m256i down = _mm256_cvtepi16_epi32(_mm_loadl_epi64((const void *)weights[PHASE(run.y)]));
    __m256i first = load_repeated(across), second = load_repeated(across + 2);
    __m256i sum = _mm256_setzero_si256();
    for (int y = 0; y < 2; y++, corner += 2 * in.stride) {
      __m256i rows = load_halves(corner, corner + in.stride);
      rows = _mm256_add_epi32(_mm256_madd_epi16(_mm256_shuffle_epi8(rows, near), first),
                              _mm256_madd_epi16(_mm256_shuffle_epi8(rows, far), second));
      __m256i own = _mm256_permutevar8x32_epi32(down, y ? _mm256_add_epi32(halves, two) : halves);
      sum = _mm256_add_epi32(sum, _mm256_mullo_epi32(rows, own));
    }
    __m128i pixel = _mm_add_epi32(_mm256_castsi256_si128(sum), _mm256_extracti128_si256(sum, 1));
    pixel = _mm_srai_epi32(_mm_add_epi32(pixel, _mm_set1_epi32(half)), 2 * WEIGHT_BITS);
    pixel = _mm_packs_epi32(pixel, pixel);
    int32_t packed = _mm_cvtsi128_si32(_mm_packus_epi16(pixel, pixel));
    memcpy(out, &packed, 4);
  }
}
#endif

// How much of a pixel at this place lies in a row of `size`.
INLINE float share_inside(int64_t place, int size) {
  float at = place * (1.0f / ((int64_t)1 << POINT)), share = size - at < at ? size - at : at;
  return share < 0.5f ? share + 0.5f : 1;
}

static void blend_with_fill(Image in, Run run, const uint8_t *fill, uint8_t *out) {
  for (int n = 0; n < run.count; n++, run.x += run.step_x, run.y += run.step_y, out += 3) {
    float share = share_inside(run.x, in.width) * share_inside(run.y, in.height);
    for (int c = 0; c < 3 && share < 1; c++) out[c] = (out[c] - fill[c]) * share + fill[c] + 0.5f;
  }
}

// Pillow finds nearest pixels with 16 bits after the point, unless it only scales and shifts.
static void round_as_pillow(const double *m, double rounded[6]) {
  for (int n = 0; n < 6; n += 3) {
    double first = floor((m[n + 2] + m[n] / 2 + m[n + 1] / 2) * 65536 + 0.5) / 65536;
    for (int k = n; k < n + 2; k++) rounded[k] = floor(m[k] * 65536 + 0.5) / 65536;
    rounded[n + 2] = first - rounded[n] / 2 - rounded[n + 1] / 2;
  }
}

static int warp(Image in, const double *matrix, int filter, int edges, const uint8_t *fill,
                Room *spare, Image out) {
  int smooth = filter == BILINEAR || filter == BICUBIC, blended = smooth && edges != SHARP;
  int16_t weights[PHASES][4];
  Image wide = in;
  double rounded[6];
  if (!smooth && edges == SHARP && in.bytes == 3 && (matrix[1] || matrix[3]))
    round_as_pillow(matrix, rounded), matrix = rounded;
  if (smooth) {
    make_phases(filter == BICUBIC, weights);
    wide = padded(in, BORDER, BORDER, BORDER, BORDER, blended ? CONSTANT : EDGE, spare);
  }
  void (*smooth_run)(Image, Run, int16_t[PHASES][4], int, uint8_t *) = cubic_run;
#ifdef AVX2
  if (HAS_AVX2()) smooth_run = cubic_run_avx2;
#endif
  for (int y = 0; y < out.height && wide.pixels; y++) {
    Run run = run_inside(matrix, y, in, out.width, blended ? 0.5 : 0), taps = run;
    uint8_t *start = pixel_of(out, run.first, y);
    int64_t to_first_tap = fixed(BORDER - 1.5 + 0.5 / PHASES);
    taps.x += to_first_tap, taps.y += to_first_tap;
    // Pillow truncates, and torchvision rounds.
    if (smooth) smooth_run(wide, taps, weights, blended << (2 * WEIGHT_BITS - 1), start);
    else nearest_run(in, run, start);
    if (blended && edges == BLENDED_WITH_FILL) blend_with_fill(in, run, fill, start);
    int end = run.first + run.count;
    fill_row(pixel_of(out, 0, y), run.first, fill, out.bytes);
    fill_row(pixel_of(out, end, y), out.width - end, fill, out.bytes);
  }
  return wide.pixels != NULL;
}
