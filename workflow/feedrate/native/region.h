// Decodes only a region of a JPEG, at full size or shrunk.
#pragma once
#include "header.h"
#include "libjpeg.h"
#include "resize.h"

typedef struct {
  int32_t x, y, width, height;
} Box;

typedef struct {
  uint8_t *memory;
  const uint8_t *corner;
  size_t room, stride;
  int64_t resizing_ns;
} Pixels;

static int make_room(Pixels *pixels, size_t width, size_t height) {
  pixels->stride = (3 * width + SLACK + 31) & ~(size_t)31;
  if (pixels->room < pixels->stride * height) {
    free(pixels->memory);
    pixels->memory = aligned_alloc(32, pixels->stride * height);
    pixels->room = pixels->memory ? pixels->stride * height : 0;
  }
  return pixels->memory != NULL;
}

static int decode(const Library *library, const uint8_t *data, int64_t size, Header header,
                  int shrink, Box window, Pixels *pixels) {
  Decoder decoder = {0};
  Errors errors;
  catch_errors(library, &decoder, &errors);
  if (setjmp(errors.escape)) {
    library->destroy(&decoder);
    return 0;
  }
  open_as_rgb(library, &decoder, data, size);
  decoder.scale_numerator = 1, decoder.scale_denominator = shrink;
  library->start(&decoder);
  if (decoder.out_width != (unsigned)(header.width + shrink - 1) / shrink ||
      decoder.out_height != (unsigned)(header.height + shrink - 1) / shrink ||
      decoder.out_components != 3)
    escape(&decoder);

  // Colours are interpolated from their neighbours, so the window needs a margin.
  unsigned left = fmax(window.x - 4, 0);
  unsigned width = fmin(window.x + window.width + 4, decoder.out_width) - left;
  library->keep_columns(&decoder, &left, &width);  // it widens them to whole blocks
  if (!make_room(pixels, width, window.height)) escape(&decoder);
  pixels->corner = pixels->memory + 3 * (window.x - left);
  if (window.y && library->skip_rows(&decoder, window.y) != (unsigned)window.y) escape(&decoder);
  for (int done = 0, count; done < window.height; done += count) {
    uint8_t *rows[16];
    count = window.height - done < 16 ? window.height - done : 16;
    for (int n = 0; n < count; n++) rows[n] = pixels->memory + (done + n) * pixels->stride;
    if (!(count = library->read_rows(&decoder, rows, count))) escape(&decoder);
  }
  library->destroy(&decoder);
  return 1;
}
