// Reads a plain, sound PNG with libdeflate. Anything else is for Pillow or OpenCV to judge.
#pragma once
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "rows.h"

// The functions are in the order of `frames._FUNCTIONS`.
typedef struct {
  void *(*create)(void);
  void (*destroy)(void *);
  int (*inflate)(void *, const void *stream, size_t size, void *out, size_t exactly, size_t *);
  uint32_t (*crc)(uint32_t, const void *, size_t);
} Deflate;

enum { MOST_A_SIDE = 1000000 };  // as in libpng

static uint32_t big_endian(const uint8_t *bytes) {
  return (uint32_t)bytes[0] << 24 | bytes[1] << 16 | bytes[2] << 8 | bytes[3];
}

// Chunks that no decoder lets change a pixel.
static int is_remark(const uint8_t *type, int64_t length) {
  static const struct {
    char type[5];
    int least, most;
  } remarks[] = {{"cHRM", 32, 32}, {"cICP", 4, 4},    {"gAMA", 4, 4}, {"pHYs", 9, 9},
                 {"sRGB", 1, 1},   {"tEXt", 2, 1024}, {"tIME", 7, 7}};
  for (size_t n = 0; n < sizeof remarks / sizeof *remarks; n++)
    if (!memcmp(type, remarks[n].type, 4))
      return remarks[n].least <= length && length <= remarks[n].most;
  return 0;
}

// Whether it is grey, RGB or RGBA of 8 bits, or grey or RGB of 16, and not interlaced.
static int png_form(const uint8_t *file, int64_t size, Form *form) {
  if (size < 33 || memcmp(file, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16)) return 0;
  uint32_t width = big_endian(file + 16), height = big_endian(file + 20);
  int bits = file[24], channels = file[25] == 0 ? 1 : file[25] == 2 ? 3 : file[25] == 6 ? 4 : 0;
  if (!channels || !(bits == 8 || (bits == 16 && channels < 4))) return 0;
  if (file[26] || file[27] || file[28] || width > MOST_A_SIDE || height > MOST_A_SIDE) return 0;
  *form = (Form){height, width, channels, bits / 8};
  // Another chunk, such as tRNS, may give the frame another shape than the room that it has taken.
  for (int64_t at = 33; size - at >= 12; at += big_endian(file + at) + 12)
    if (!is_remark(file + at + 4, big_endian(file + at))) return !memcmp(file + at + 4, "IDAT", 4);
  return 0;
}

// Joins the IDAT chunks in `stream`, which has room for `size` bytes. Gives their length, or 0.
// With `indices`, a palette and its transparency are passed over.
static int64_t join_chunks(const Deflate *library, const uint8_t *file, int64_t size, int indices,
                           uint8_t *stream) {
  int64_t joined = 0, next_data = 0, length;
  for (int64_t at = 8; size - at >= 12; at += length + 12) {
    const uint8_t *type = file + at + 4;
    if ((length = big_endian(file + at)) > size - at - 12) return 0;
    if (library->crc(0, type, length + 4) != big_endian(type + 4 + length)) return 0;
    if (!length && !memcmp(type, "IEND", 4)) return joined;
    if (!memcmp(type, "IDAT", 4) && (!next_data || at == next_data)) {
      memcpy(stream + joined, type + 4, length);
      joined += length;
      next_data = at + length + 12;
    } else if (indices && (!memcmp(type, "PLTE", 4) || !memcmp(type, "tRNS", 4))) {
      continue;
    } else if (at > 8 && !is_remark(type, length)) {
      return 0;
    }
  }
  return 0;
}

// A pixel of up to 8 bytes. The lanes after its own hold anything.
typedef uint8_t Bytes __attribute__((vector_size(8)));
typedef int16_t Wide __attribute__((vector_size(16)));

INLINE Bytes pixel_at(const uint8_t *place) {
  Bytes pixel;
  memcpy(&pixel, place, sizeof pixel);
  return pixel;
}

INLINE void set_pixel(uint8_t *place, Bytes pixel) { memcpy(place, &pixel, sizeof pixel); }
INLINE Wide widened(Bytes pixel) { return __builtin_convertvector(pixel, Wide); }
INLINE Wide either(Wide mask, Wide one, Wide other) { return (mask & one) | (~mask & other); }

// Paeth's nearest of the three to `left + up - corner`, in few steps that depend on `left`.
INLINE Wide nearest(Wide left, Wide up, Wide corner) {
  Wide rises = up > left, edge = corner + corner + corner - up - left;
  Wide low = either(rises, left, up), high = either(rises, up, left);
  return either(edge > low, either(high > edge, corner, low), high);
}

// Undoes the filter whose number starts `line`. It reads and writes up to 8 bytes past each row.
static void restore(const uint8_t *line, const uint8_t *above, int64_t size, int64_t step,
                    uint8_t *restrict row) {
  int filter = *line++;
  if (filter == 0) {
    memcpy(row, line, size);
  } else if (filter == 1) {
    Bytes left = {0};
#pragma GCC unroll 4
    for (int64_t x = 0; x < size; x += step) set_pixel(row + x, left += pixel_at(line + x));
  } else if (filter == 2) {
    for (int64_t x = 0; x < size; x++) row[x] = line[x] + above[x];
  } else {
    Wide left = {0}, up = {0};
    for (int64_t x = 0; x < size; x += step) {
      Wide corner = up;
      up = widened(pixel_at(above + x));
      Wide guess = filter == 3 ? (left + up) >> 1 : nearest(left, up, corner);
      left = (guess + widened(pixel_at(line + x))) & 255;
      set_pixel(row + x, __builtin_convertvector(left, Bytes));
    }
  }
}

static int is_opaque(const uint8_t *row, int64_t size) {
  uint8_t all = 255;
  for (int64_t x = 3; x < size; x += 4) all &= row[x];
  return all == 255;
}

// `strip` starts as zeros, which are what lies above the first row.
static int put_lines(const uint8_t *line, uint8_t *strip, int64_t pitch, Target *target) {
  int64_t height = target->form.height, step = target->form.channels * target->form.value_bytes;
  int64_t size = target->form.width * step;
  for (int64_t y = 0; y < height; y++, line += 1 + size) {
    int64_t own = y % STRIP;
    if (*line > 4) return 0;
    restore(line, strip + (own + STRIP - 1) % STRIP * pitch, size, step, strip + own * pitch);
    // Whether alpha can be dropped is for media/rgb.py to judge.
    if (target->meaning == COLOURS && step == 4 && !is_opaque(strip + own * pitch, size)) return 0;
    if (own == STRIP - 1 || y == height - 1) put_rows(target, y - own, own + 1, strip, pitch, step);
  }
  return 1;
}

static int put_png(const Deflate *library, const uint8_t *file, int64_t size, Target *target) {
  Form form = target->form;
  int64_t row = form.width * form.channels * form.value_bytes, pitch = row + sizeof(Bytes);
  int64_t whole = form.height * (1 + row), length;
  // The stream follows the lines, and so is what `restore` reads past the last one.
  uint8_t *lines = malloc(whole + size), *strip = calloc(STRIP, pitch);
  void *decoder = library->create();
  int sound = lines && strip && decoder &&
              (length = join_chunks(library, file, size, 0, lines + whole)) &&
              !library->inflate(decoder, lines + whole, length, lines, whole, NULL) &&
              put_lines(lines, strip, pitch, target);
  if (decoder) library->destroy(decoder);
  free(lines), free(strip);
  return sound;
}
