// The steps that change an RGB picture's values, with Pillow's arithmetic. Its rows have no gaps.
#pragma once
#include "image.h"

// Steps that map each value by itself are joined in one table, which is applied as late as it can.
typedef struct {
  uint8_t values[3][256];
  int pending;
} Table;

#define EACH_ENTRY(table, value, expression)                     \
  do {                                                           \
    for (int c = 0; c < 3; c++)                                  \
      for (int n = 0; n < 256; n++) {                            \
        int value = (table)->pending ? (table)->values[c][n] : n; \
        (table)->values[c][n] = (expression);                    \
      }                                                          \
    (table)->pending = 1;                                        \
  } while (0)

static void apply_table(Table *table, Image image) {
  if (!table->pending) return;
  uint8_t *restrict pixel = image.pixels;
  for (size_t n = area_of(image); n--; pixel += 3)
    for (int c = 0; c < 3; c++) pixel[c] = table->values[c][pixel[c]];
  table->pending = 0;
}

// Of the values that the picture has once the table is applied.
static void count_values(Image image, const Table *table, uint32_t counts[3][256]) {
  uint32_t stored[6][256] = {{0}};  // for two pixels, as neighbours would wait for each other
  const uint8_t *value = image.pixels, *end = value + 3 * area_of(image);
  for (; end - value >= 6; value += 6)
    for (int c = 0; c < 6; c++) stored[c][value[c]]++;
  for (int c = 0; value + c < end; c++) stored[c][value[c]]++;
  memset(counts, 0, 3 * sizeof *counts);
  for (int c = 0; c < 6; c++)
    for (int n = 0; n < 256; n++)
      counts[c % 3][table->pending ? table->values[c % 3][n] : n] += stored[c][n];
}

static void stretch_or_equalise(Image image, Table *table, int equalise) {
  uint32_t counts[3][256];
  uint8_t mapped[3][256];
  count_values(image, table, counts);
  for (int c = 0; c < 3; c++) {
    int low = 0, high = 255;
    while (!counts[c][low]) low++;
    while (!counts[c][high]) high--;
    int64_t step = (area_of(image) - counts[c][high]) / 255, below = step / 2;
    double scale = high > low ? 255.0 / (high - low) : 1;
    for (int n = 0; n < 256; below += counts[c][n++])
      if (high == low || (equalise && !step)) mapped[c][n] = n;
      else if (equalise) mapped[c][n] = below / step > 255 ? 255 : below / step;
      else mapped[c][n] = clamp(n * scale - low * scale, 0, 255);
  }
  EACH_ENTRY(table, value, mapped[c][value]);
}

INLINE int grey_of(int r, int g, int b) { return (r * 19595 + g * 38470 + b * 7471 + 32768) >> 16; }

INLINE uint8_t blended(int other, int value, float factor) {
  return clamp(other + factor * (value - other), 0, 255);
}

INLINE void blend_with_level(Image image, int level, float factor) {
  uint8_t *restrict values = image.pixels;
  for (size_t n = 0, size = 3 * area_of(image); n < size; n++)
    values[n] = blended(level, values[n], factor);
}

INLINE int mean_grey(Image image) {
  uint64_t total = 0;
  for (int y = 0; y < image.height; y++) {
    const uint8_t *row = pixel_of(image, 0, y);
    uint32_t sum = 0;
    for (ptrdiff_t x = 0; x < image.width; x++)
      sum += grey_of(row[3 * x], row[3 * x + 1], row[3 * x + 2]);
    total += sum;
  }
  return (double)total / area_of(image) + 0.5;
}

// Pixels are taken apart by channel, this many at a time, so that the loops over them vectorise.
enum { CHUNK = 512 };
typedef uint8_t Channels[3][CHUNK];

INLINE void saturate(Channels rgb, float factor) {
  for (int n = 0; n < CHUNK; n++) {
    int grey = grey_of(rgb[0][n], rgb[1][n], rgb[2][n]);
    for (int c = 0; c < 3; c++) rgb[c][n] = blended(grey, rgb[c][n], factor);
  }
}

INLINE float least(float one, float other) { return one < other ? one : other; }
INLINE float most(float one, float other) { return one > other ? one : other; }

// `turn` is a share of the circle. Pillow holds hue and saturation `in_bytes`.
INLINE void turn_hue(Channels rgb, float turn, const int in_bytes) {
  float shift = in_bytes ? ((int)(turn * 255) & 255) : 6 * (turn < 0 ? turn + 1 : turn);
  for (int n = 0; n < CHUNK; n++) {
    float r = rgb[0][n], g = rgb[1][n], b = rgb[2][n];
    float value = most(r, most(g, b)), chroma = value - least(r, least(g, b));
    float rise = r == value ? g - b : g == value ? b - r + 2 * chroma : r - g + 4 * chroma;
    rise += rise < 0 ? 6 * chroma : 0;
    float sixths = (in_bytes ? 42.5f : 1) * rise / most(chroma, 1) + (in_bytes ? 0 : shift);
    if (in_bytes) {
      sixths = (((int)sixths + (int)shift) & 255) * (6.0f / 255);
      chroma = value * (int)(255 * chroma / most(value, 1)) * (1.0f / 255);
    }
    sixths -= sixths >= 6 ? 6 : 0;
    for (int c = 0; c < 3; c++) {
      float at = sixths + (5 - 2 * c);
      at -= at >= 6 ? 6 : 0;
      rgb[c][n] = (int)(value - chroma * most(0, least(least(at, 4 - at), 1)) + 0.5f);
    }
  }
}

enum { SATURATING, TURNING, TURNING_IN_BYTES };

INLINE void change_channels(Image image, int change, float amount) {
  Channels rgb = {{0}};
  uint8_t *restrict pixels = image.pixels;
  for (size_t left = area_of(image), count; left; left -= count, pixels += 3 * count) {
    count = left < CHUNK ? left : CHUNK;
    for (size_t n = 0; n < count; n++)
      for (int c = 0; c < 3; c++) rgb[c][n] = pixels[3 * n + c];
    if (change == SATURATING) saturate(rgb, amount);
    else if (change == TURNING) turn_hue(rgb, amount, 0);
    else turn_hue(rgb, amount, 1);
    for (size_t n = 0; n < count; n++)
      for (int c = 0; c < 3; c++) pixels[3 * n + c] = rgb[c][n];
  }
}

// Blends with a smoothed picture, whose outermost pixels stay as they are.
INLINE void sharpen(Image in, float factor, Image out) {
  memcpy(out.pixels, in.pixels, in.stride * in.height);
  for (int y = 1; y < in.height - 1; y++) {
    const uint8_t *own = pixel_of(in, 0, y), *above = own - in.stride, *below = own + in.stride;
    uint8_t *restrict row = pixel_of(out, 0, y);
    for (ptrdiff_t at = 3; at < 3 * (ptrdiff_t)(in.width - 1); at++) {
      uint16_t sum = 4 * own[at] + 6;
      for (int x = -3; x <= 3; x += 3) sum += above[at + x] + own[at + x] + below[at + x];
      row[at] = blended(sum / 13, own[at], factor);
    }
  }
}

enum { MOST_TAPS = 255 };  // as `steps.LARGEST_BLUR`

// Gives how many weights there are on each side of the middle. Those that round to 0 are left out.
static int gaussian(int taps, double sigma, int16_t weights[MOST_TAPS + 1]) {
  double bell[MOST_TAPS], total = 0;
  int radius = taps / 2, given = 0;
  for (int n = 0; n <= radius; n++) total += (n ? 2 : 1) * (bell[n] = exp(-0.5 * pow(n / sigma, 2)));
  while (radius && bell[radius] / total * (1 << BITS) < 4) radius--;
  for (int n = 1; n <= radius; n++)
    given += 2 * (weights[radius - n] = weights[radius + n] = bell[n] / total * (1 << BITS) + 0.5);
  weights[radius] = (1 << BITS) - given, weights[2 * radius + 1] = 0;
  return radius;
}

static int blur(Image image, int taps_x, int taps_y, double sigma, Room *spare, Room *line) {
  int16_t across[MOST_TAPS + 1], down[MOST_TAPS + 1];
  int x = gaussian(taps_x, sigma, across), y = gaussian(taps_y, sigma, down);
  if (!x && !y) return 1;
  Image wide = padded(image, x, y, x, y, REFLECT, spare);
  uint8_t *row = room_for(line, wide.stride);
  void (*blend)(const uint8_t *, size_t, int, const int16_t *, int, uint8_t *) = blend_rows;
#ifdef AVX2
  if (HAS_AVX2()) blend = blend_rows_avx2;
#endif
  for (int n = 0; n < image.height && wide.pixels && row; n++) {
    blend(pixel_of(wide, 0, n), wide.stride, wide.stride, down, 2 * y + 1, row);
    blend(row, 3, image.stride, across, 2 * x + 1, pixel_of(image, 0, n));
  }
  return wide.pixels && row;
}
