// Gives the pixels that a transform starts from: the part of a picture that its views need, or a mask.
#pragma once
#include "placement.h"
#include "png.h"
#include "region.h"

// As `kernel.INPUT`. A file, or decoded pixels that are followed by SLACK bytes.
typedef struct {
  const uint8_t *data;
  int64_t size, decoded;
} Input;

typedef struct {
  Stretch xs, ys;  // in the upright picture
  int shrink;
} Region;

// One axis of an upright region, as it is stored and shrunk. Gives where it starts when upright.
static int stored_stretch(Stretch *stretch, int size, int mirrored, int shrink) {
  Stretch own = mirrored ? (Stretch){size - stretch->high, size - stretch->low} : *stretch;
  *stretch = (Stretch){own.low / shrink, (own.high + shrink - 1) / shrink};
  return mirrored ? size - stretch->high * shrink : stretch->low * shrink;
}

static Image turned_upright(Image stored, Header header, Room *room) {
  int width = header.swap ? stored.height : stored.width;
  Image out = new_image(room, width, area_of(stored) / width, 3);
  ptrdiff_t *columns = malloc(sizeof *columns * (out.width + out.height));
  if (!columns || !out.pixels) return free(columns), (Image){0};
  ptrdiff_t *rows = columns + out.width, units[2] = {3, stored.stride};
  for (int x = 0; x < out.width; x++)
    columns[x] = (header.mirror_x ? out.width - 1 - x : x) * units[header.swap];
  for (int y = 0; y < out.height; y++)
    rows[y] = (header.mirror_y ? out.height - 1 - y : y) * units[!header.swap];
  gather(stored.pixels, columns, rows, 0, out);
  free(columns);
  return out;
}

static Source jpeg_source(const Library *library, Input input, Header header, Region region,
                          Pixels *pixels, Room *room) {
  int width = header.swap ? header.height : header.width;
  int height = header.swap ? header.width : header.height;
  Source source = {.shrink = region.shrink};
  source.left = stored_stretch(&region.xs, width, header.mirror_x, region.shrink);
  source.top = stored_stretch(&region.ys, height, header.mirror_y, region.shrink);
  Stretch xs = header.swap ? region.ys : region.xs, ys = header.swap ? region.xs : region.ys;
  Box window = {xs.low, ys.low, xs.high - xs.low, ys.high - ys.low};
  if (!decode(library, input.data, input.size, header, region.shrink, window, pixels))
    return source;
  source.image = (Image){(uint8_t *)pixels->corner, pixels->stride, window.width, window.height, 3};
  if (header.swap || header.mirror_x || header.mirror_y)
    source.image = turned_upright(source.image, header, room);
  return source;
}

// A PNG of 8 bits, grey or with a palette, and of this size. Its pixels are NULL if it is another.
static Image png_mask(const Deflate *library, Input input, int width, int height, Room *room) {
  const uint8_t *file = input.data;
  if (input.size < 33 || memcmp(file, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16) ||
      big_endian(file + 16) != (uint32_t)width || big_endian(file + 20) != (uint32_t)height ||
      file[24] != 8 || (file[25] != 0 && file[25] != 3) || file[26] || file[27] || file[28])
    return (Image){0};
  size_t whole = (size_t)height * (1 + width), stride = width + sizeof(Bytes), length;
  uint8_t *above = room_for(room, stride * (height + 1) + whole + input.size);
  void *decoder = above ? library->create() : NULL;
  if (!decoder) return (Image){0};
  uint8_t *lines = above + stride * (height + 1);
  Image mask = {memset(above, 0, stride) + stride, stride, width, height, 1};
  int sound = (length = join_chunks(library, file, input.size, 1, lines + whole)) &&
              !library->inflate(decoder, lines + whole, length, lines, whole, NULL);
  library->destroy(decoder);
  for (int y = 0; y < height && (sound = sound && *lines <= 4); y++, lines += 1 + width)
    restore(lines, above + y * stride, width, 1, pixel_of(mask, 0, y));
  return sound ? mask : (Image){0};
}
