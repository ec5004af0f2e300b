// A PPM of 8 bits with the header that Pillow writes, as in a variant with `images: pixels`.
#pragma once
#include "header.h"

// Digits and then `last`. Gives 0 for anything else.
static int ppm_side(const uint8_t *data, int64_t size, int64_t *at, uint8_t last) {
  int side = 0;
  for (int n = 0; n < 5 && *at < size && data[*at] >= '0' && data[*at] <= '9'; n++)
    side = 10 * side + data[(*at)++] - '0';
  return *at < size && data[(*at)++] == last ? side : 0;
}

// Where its pixels begin, or 0 if it is no such file, or not whole.
static int64_t read_ppm_header(const uint8_t *data, int64_t size, Header *header) {
  int64_t at = 3;
  if (size < at || memcmp(data, "P6\n", 3)) return 0;
  int width = ppm_side(data, size, &at, ' '), height = ppm_side(data, size, &at, '\n');
  if (!width || !height || size != at + 4 + 3 * (int64_t)width * height) return 0;
  *header = (Header){.width = width, .height = height};
  return memcmp(data + at, "255\n", 4) ? 0 : at + 4;
}
