// Pictures and masks between two steps of a transform, and the memory that a call reuses for them.
#pragma once
#include <stdlib.h>

#include "resize.h"

typedef struct {
  uint8_t *pixels;
  size_t stride;
  int width, height;
  int bytes;  // in a pixel: 3 for RGB, and 1 or 4 for a mask
} Image;

typedef struct {
  uint8_t *memory;
  size_t size;
} Room;

// Loops may read and write SLACK bytes past the end. Gives NULL if there is no memory.
static uint8_t *room_for(Room *room, size_t size) {
  if (room->size < size + SLACK) {
    free(room->memory);
    room->memory = malloc(size + size / 2 + SLACK);
    room->size = room->memory ? size + size / 2 + SLACK : 0;
  }
  return room->memory;
}

static Image new_image(Room *room, int width, int height, int bytes) {
  size_t stride = (size_t)width * bytes;
  return (Image){room_for(room, stride * height), stride, width, height, bytes};
}

INLINE uint8_t *pixel_of(Image image, int x, int y) {
  return image.pixels + y * (ptrdiff_t)image.stride + x * (ptrdiff_t)image.bytes;
}

INLINE size_t area_of(Image image) { return (size_t)image.width * image.height; }

// A size that the compiler knows makes it one move.
INLINE void copy_pixel(uint8_t *to, const uint8_t *from, int bytes) {
  if (bytes == 1) *to = *from;
  else if (bytes == 3) memcpy(to, from, 3);
  else memcpy(to, from, 4);
}

static void fill_row(uint8_t *row, int count, const uint8_t *value, int bytes) {
  size_t size = (size_t)count * bytes;
  if (count > 0) memcpy(row, value, bytes);
  for (size_t done = bytes; done < size; done *= 2)
    memcpy(row + done, row, done < size - done ? done : size - done);
}

// As `steps.PAD_MODES`.
enum { CONSTANT, EDGE, REFLECT, SYMMETRIC };

// The pixel of a row that stands for one outside it.
static int continued(int at, int size, int mode) {
  if (mode == EDGE || size == 1) return clamp(at, 0, size - 1);
  int period = mode == REFLECT ? 2 * size - 2 : 2 * size;
  at = (at % period + period) % period;
  return at < size ? at : period - at - (mode == SYMMETRIC);
}

// With the mode CONSTANT, the border is black.
static Image padded(Image in, int left, int top, int right, int bottom, int mode, Room *room) {
  Image out = new_image(room, left + in.width + right, top + in.height + bottom, in.bytes);
  if (!out.pixels) return out;
  if (mode == CONSTANT) memset(out.pixels, 0, out.stride * out.height);
  for (int y = 0; y < out.height; y++) {
    if (mode == CONSTANT && (y < top || y >= top + in.height)) continue;
    const uint8_t *row = pixel_of(in, 0, continued(y - top, in.height, mode));
    memcpy(pixel_of(out, left, y), row, (size_t)in.width * in.bytes);
    for (int n = 0; n < left + right && mode != CONSTANT; n++) {
      int x = n < left ? n : n + in.width;
      copy_pixel(pixel_of(out, x, y), row + in.bytes * continued(x - left, in.width, mode), in.bytes);
    }
  }
  return out;
}
