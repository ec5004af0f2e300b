// `train` and `eval` for many JPEGs in one call: choose the crop, decode only that, and resize it
// straight into the batch. A PPM is resized from where it lies. See workloads/turbo.py.
#include "header.h"
#include "libjpeg.h"
#include "ppm.h"
#include "resize.h"

typedef struct {
  int32_t x, y, width, height;
} Box;

// As `turbo.PLAN`.
typedef struct {
  Box crop;  // in the upright picture
  int32_t flip;
  Box stored;
  int32_t reverse_columns, reverse_rows, swap;  // what makes the resized part upright, in order
  int32_t state;
} Plan;

enum { REFUSED, MADE, POSTPONED };

// The twin of workloads/dice.py.
static uint64_t mixed(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

static double draw(uint64_t *state) {
  return (mixed(*state += 0x9E3779B97F4A7C15) >> 11) * 0x1p-53;
}

static double between(uint64_t *state, double low, double high) {
  return low + (high - low) * draw(state);
}

// The twins of workloads/crops.py.
static Box random_crop(uint64_t *state, int width, int height) {
  for (int attempt = 0; attempt < 10; attempt++) {
    double area = (double)width * height * between(state, 0.08, 1);
    double aspect = exp(between(state, log(3. / 4), log(4. / 3)));
    int w = rint(sqrt(area * aspect)), h = rint(sqrt(area / aspect));
    if (0 < w && w <= width && 0 < h && h <= height) {
      int x = draw(state) * (width - w + 1), y = draw(state) * (height - h + 1);
      return (Box){x, y, w, h};
    }
  }
  int w = fmin(width, rint(height * (4. / 3))), h = fmin(height, rint(width / (3. / 4)));
  return (Box){(width - w) / 2, (height - h) / 2, w, h};
}

static Box centre_crop(int width, int height) {
  int side = fmax(1, fmin(width, height) * (SIDE / 256.));
  return (Box){(width - side) / 2, (height - side) / 2, side, side};
}

static Plan plan_for(Header header, const uint64_t *key) {
  Plan plan = {.swap = header.swap};
  int width = plan.swap ? header.height : header.width;
  int height = plan.swap ? header.width : header.height;
  uint64_t state = key ? mixed(*key) : 0;
  plan.flip = key && draw(&state) < 0.5;
  Box crop = plan.crop = key ? random_crop(&state, width, height) : centre_crop(width, height);
  if (header.mirror_x) crop.x = width - crop.x - crop.width;
  if (header.mirror_y) crop.y = height - crop.y - crop.height;
  plan.stored = plan.swap ? (Box){crop.y, crop.x, crop.height, crop.width} : crop;
  plan.reverse_columns = plan.swap ? header.mirror_y : header.mirror_x ^ plan.flip;
  plan.reverse_rows = plan.swap ? header.mirror_x ^ plan.flip : header.mirror_y;
  return plan;
}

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

static void transpose(uint8_t (*pixels)[SIDE][3]) {
  uint8_t held[3];
  for (int y = 0; y < SIDE; y++)
    for (int x = 0; x < y; x++) {
      memcpy(held, pixels[y][x], 3);
      memcpy(pixels[y][x], pixels[x][y], 3);
      memcpy(pixels[x][y], held, 3);
    }
}

// The rows are copied only where resizing would read past their end.
static int find(const uint8_t *rows, Header header, Box window, Pixels *pixels) {
  size_t stride = 3 * (size_t)header.width, bytes = 3 * (size_t)window.width;
  size_t first = window.y * stride + 3 * window.x;
  if (first + (window.height - 1) * stride + bytes + SLACK <= header.height * stride) {
    pixels->corner = rows + first, pixels->stride = stride;
    return 1;
  }
  if (!make_room(pixels, window.width, window.height)) return 0;
  for (int y = 0; y < window.height; y++)
    memcpy(pixels->memory + y * pixels->stride, rows + first + y * stride, bytes);
  pixels->corner = pixels->memory;
  return 1;
}

// Without a `library`, `data` is the picture's rows.
static int make_picture(const Library *library, const uint8_t *data, int64_t size, Header header,
                        const Plan *plan, int scaled, Pixels *pixels, uint8_t *out) {
  Box crop = plan->stored;
  int shrink = library && scaled ? 8 : 1;
  while (shrink > 1 && fmin(crop.width, crop.height) < SIDE * shrink) shrink /= 2;
  double left = (double)crop.x / shrink, right = (double)(crop.x + crop.width) / shrink;
  double top = (double)crop.y / shrink, bottom = (double)(crop.y + crop.height) / shrink;
  Box window = {left, top, ceil(right) - (int)left, ceil(bottom) - (int)top};
  if (!(library ? decode(library, data, size, header, shrink, window, pixels)
                : find(data, header, window, pixels)))
    return 0;
  pixels->resizing_ns -= thread_ns();
  Filter across = {0}, down = {0};
  left -= window.x, right -= window.x, top -= window.y, bottom -= window.y;
  int made = make_filter(&across, left, right, window.width, plan->reverse_columns) &&
             make_filter(&down, top, bottom, window.height, plan->reverse_rows) &&
             resize(pixels->corner, pixels->stride, window.width, &across, &down, out);
  free(across.weights), free(down.weights);
  if (made && plan->swap) transpose((void *)out);
  pixels->resizing_ns += thread_ns();
  return made;
}

// A GPU decodes the whole picture at full size, which for a large one costs more than we do.
static int suits_a_gpu(Header header) {
  return header.plain && fmin(header.width, header.height) >= 32 &&
         fmax(header.width, header.height) <= 2048;
}

EXPORT meet_library(Library *library) { return introduce(library); }

// The files lie back to back in `data`. A length under 0 is a sample with no picture.
// Without `keys`, the centre is taken. Gives the nanoseconds that resizing took.
EXPORT make_pictures(const Library *library, const uint8_t *data, const int64_t *lengths,
                     int64_t count, const uint64_t *keys, int64_t scaled, int64_t postpone,
                     Plan *plans, uint8_t *out) {
  Pixels pixels = {0};
  for (int64_t n = 0; n < count; n++, out += SIDE * SIDE * 3) {
    Header header = {0};
    plans[n].state = REFUSED;
    int64_t rows = read_ppm_header(data, lengths[n], &header);
    if (rows || read_header(data, lengths[n], &header)) {
      plans[n] = plan_for(header, keys ? keys + n : NULL);
      if (n < postpone && suits_a_gpu(header))
        plans[n].state = POSTPONED;
      else if (make_picture(rows ? NULL : library, data + rows, lengths[n], header, plans + n,
                            scaled, &pixels, out))
        plans[n].state = MADE;
    }
    data += lengths[n] > 0 ? lengths[n] : 0;
  }
  free(pixels.memory);
  return pixels.resizing_ns;
}
