// Writes a finished picture into its row of the batch, channel by channel and in the batch's type.
#pragma once
#include "colour.h"

// As `kernel.OUTPUT`: where one view of the samples goes, with its channels first.
typedef struct {
  uint8_t *rows;
  int64_t width, height, channels, value_bytes;
  const uint8_t *values;  // for each channel, what each of the 256 levels becomes. NULL for masks.
} Output;

INLINE void split_channels(Image image, uint8_t *restrict red, uint8_t *restrict green,
                           uint8_t *restrict blue) {
  for (size_t n = 0, count = area_of(image); n < count; n++)
    red[n] = image.pixels[3 * n], green[n] = image.pixels[3 * n + 1], blue[n] = image.pixels[3 * n + 2];
}

#define LOOK_UP(Value)                                                       \
  for (int c = 0; c < out.channels; c++) {                                   \
    Value *restrict plane = (Value *)row + c * count;                        \
    const Value *own = (const Value *)values + 256 * c;                      \
    for (size_t n = 0; n < count; n++) plane[n] = own[image.pixels[3 * n + c]]; \
  }

// `table` is still to be applied, and is joined with that of the output.
INLINE void write_values(Image image, const Table *table, Output out, uint8_t *row) {
  size_t count = area_of(image);
  if (!out.values) return (void)memcpy(row, image.pixels, count * image.bytes);
  _Alignas(8) uint8_t values[3 * 256 * 8];
  int unchanged = out.value_bytes == 1 && out.channels == 3;
  for (int n = 0; n < 256 * out.channels; n++) {
    int level = table->pending ? table->values[n / 256][n % 256] : n % 256;
    const uint8_t *value = out.values + (n / 256 * 256 + level) * out.value_bytes;
    memcpy(values + n * out.value_bytes, value, out.value_bytes);
    unchanged &= *value == n % 256;
  }
  if (unchanged) return split_channels(image, row, row + count, row + 2 * count);
  if (out.value_bytes == 1) LOOK_UP(uint8_t)
  else if (out.value_bytes == 2) LOOK_UP(uint16_t)
  else if (out.value_bytes == 4) LOOK_UP(uint32_t)
  else LOOK_UP(uint64_t)
}

// In a row of the batch, which is uint8 or float32. Noise is drawn from the step's own seed.
static void erase(const double *p, Output out, uint8_t *row, const float *normals) {
  uint64_t state = p[10], bits = 0;
  for (int c = 0; c < out.channels; c++)
    for (int y = p[1]; y < p[1] + p[3]; y++) {
      size_t first = (c * out.height + y) * out.width + p[0];
      float mean = p[4 + c], spread = p[7 + c], *values = (float *)row + first;
      if (out.value_bytes == 1) memset(row + first, mean, p[2]);
      else for (int x = 0, width = p[2]; x < width; x++, bits >>= 16) {
        if (x % 4 == 0) {  // SplitMix64
          bits = state += 0x9E3779B97F4A7C15;
          bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
          bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
          bits ^= bits >> 31;
        }
        values[x] = mean + spread * normals[bits & 0xFFFF];
      }
    }
}
