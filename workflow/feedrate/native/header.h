// What a JPEG's markers say. media/jpeg.py and media/orientation.py do this for Pillow.
#pragma once
#include <stdint.h>
#include <string.h>

typedef struct {
  int width, height;
  int plain;  // baseline, in grey or in YCbCr with usual subsampling, which every decoder takes
  int swap, mirror_x, mirror_y;  // from stored to upright: swap the axes, then mirror
} Header;

// Bytes past the end count for nothing.
static int64_t number_at(const uint8_t *data, int64_t size, int64_t at, int bytes, int little) {
  int64_t value = 0;
  for (int n = 0; n < bytes && at + n < size; n++)
    value = little ? value | (int64_t)data[at + n] << 8 * n : value << 8 | data[at + n];
  return value;
}

static int64_t orientation_in(const uint8_t *exif, int64_t size) {
  int little = size >= 2 && !memcmp(exif, "II", 2);
  int64_t directory = number_at(exif, size, 4, 4, little);
  int64_t end = directory + 2 + 12 * number_at(exif, size, directory, 2, little);
  for (int64_t entry = directory + 2; entry < end && entry < size; entry += 12)
    if (number_at(exif, size, entry, 2, little) == 0x0112)
      return number_at(exif, size, entry + 8, 2, little);
  return 1;
}

static int is_plain(const uint8_t *frame, int64_t size) {
  if (frame[1] != 0xC0 || size != 10 + 3 * frame[9]) return 0;
  const uint8_t *c = frame + 10;  // each component's number, sampling and table
  if (frame[9] == 1) return c[1] == 0x11;
  return c[0] == 1 && c[3] == 2 && c[6] == 3 && c[4] == 0x11 && c[7] == 0x11 &&
         (c[1] == 0x11 || c[1] == 0x21 || c[1] == 0x22);
}

// Whether it is a whole DCT JPEG of 8 bits, in grey or in three colours.
static int read_header(const uint8_t *data, int64_t size, Header *header) {
  int64_t at = 2, turn = -1, frames = 0, rgb = 0;
  if (size < 2 || data[0] != 0xFF || data[1] != 0xD8) return 0;
  for (;;) {
    if (at + 10 > size || data[at] != 0xFF) return 0;
    int marker = data[at + 1];
    if (marker == 0xDA) break;
    if (marker == 0xFF) {  // a fill byte
      at++;
      continue;
    }
    int64_t end = at + 2 + number_at(data, size, at + 2, 2, 0);
    if (end > size) return 0;
    if (marker >> 4 == 0xC && marker != 0xC4 && marker != 0xC8 && marker != 0xCC) {
      if (marker > 0xC2 || data[at + 4] != 8 || (data[at + 9] != 1 && data[at + 9] != 3)) return 0;
      header->height = number_at(data, size, at + 5, 2, 0);
      header->width = number_at(data, size, at + 7, 2, 0);
      header->plain = is_plain(data + at, end - at);
      frames++;
    } else if (marker == 0xE1 && turn < 0 && !memcmp(data + at + 4, "Exif\0", 6)) {
      turn = orientation_in(data + at + 10, end - at - 10);
    } else if (marker == 0xEE && !memcmp(data + at + 4, "Adobe", 5)) {
      rgb = number_at(data, size, at + 15, 1, 0) != 1;
    }
    at = end;
  }
  header->plain &= !rgb;
  header->swap = 5 <= turn && turn <= 8;
  header->mirror_x = turn == 2 || turn == 3 || turn == 6 || turn == 7;
  header->mirror_y = turn == 3 || turn == 4 || turn == 7 || turn == 8;
  // Decoding stops under the crop, and would never meet the end of a file that is cut short.
  int64_t last = size - 2;
  while (last > at && (data[last] != 0xFF || data[last + 1] != 0xD9)) last--;
  return frames == 1 && header->width && header->height && last > at;
}
