// Many JPEGs in one call: decodes only each one's crop, and resizes that straight into the batch.
// A PPM is resized from where it lies. See workloads/pictures/kernel.py.
#include "ppm.h"
#include "region.h"

typedef struct {
  Box box;  // in the upright picture
  int32_t flip;
} Crop;

// As `kernel.PLAN`.
typedef struct {
  Box stored;
  int32_t reverse_columns, reverse_rows, swap;  // what makes the resized part upright, in order
  int32_t state;
} Plan;

enum { REFUSED, MADE, POSTPONED };

// Gives 0 unless the crop lies inside the picture.
static int make_plan(Header header, Crop crop, Plan *plan) {
  int width = header.swap ? header.height : header.width;
  int height = header.swap ? header.width : header.height;
  Box box = crop.box;
  if (box.x < 0 || box.y < 0 || box.width < 1 || box.height < 1 || box.width > width - box.x ||
      box.height > height - box.y)
    return 0;
  if (header.mirror_x) box.x = width - box.x - box.width;
  if (header.mirror_y) box.y = height - box.y - box.height;
  plan->swap = header.swap;
  plan->stored = header.swap ? (Box){box.y, box.x, box.height, box.width} : box;
  plan->reverse_columns = header.swap ? header.mirror_y : header.mirror_x ^ crop.flip;
  plan->reverse_rows = header.swap ? header.mirror_x ^ crop.flip : header.mirror_y;
  return 1;
}

static void transpose(int side, uint8_t (*pixels)[side][3]) {
  uint8_t held[3];
  for (int y = 0; y < side; y++)
    for (int x = 0; x < y; x++) {
      memcpy(held, pixels[y][x], 3);
      memcpy(pixels[y][x], pixels[x][y], 3);
      memcpy(pixels[x][y], held, 3);
    }
}

// The rows are copied only where resizing would read past their end.
static int find(const uint8_t *rows, size_t stride, Header header, Box window, Pixels *pixels) {
  size_t bytes = 3 * (size_t)window.width, end = (header.height - 1) * stride + 3 * header.width;
  size_t first = window.y * stride + 3 * window.x;
  if (first + (window.height - 1) * stride + bytes + SLACK <= end) {
    pixels->corner = rows + first, pixels->stride = stride;
    return 1;
  }
  if (!make_room(pixels, window.width, window.height)) return 0;
  for (int y = 0; y < window.height; y++)
    memcpy(pixels->memory + y * pixels->stride, rows + first + y * stride, bytes);
  pixels->corner = pixels->memory;
  return 1;
}

// Without a `library`, `data` is the picture's rows, and `size` the distance between two.
static int make_picture(const Library *library, const uint8_t *data, int64_t size, Header header,
                        const Plan *plan, int side, int scaled, Pixels *pixels, uint8_t *out) {
  Box crop = plan->stored;
  int shrink = library && scaled ? 8 : 1;
  while (shrink > 1 && fmin(crop.width, crop.height) < side * shrink) shrink /= 2;
  double left = (double)crop.x / shrink, right = (double)(crop.x + crop.width) / shrink;
  double top = (double)crop.y / shrink, bottom = (double)(crop.y + crop.height) / shrink;
  Box window = {left, top, ceil(right) - (int)left, ceil(bottom) - (int)top};
  if (!(library ? decode(library, data, size, header, shrink, window, pixels)
                : find(data, size, header, window, pixels)))
    return 0;
  pixels->resizing_ns -= thread_ns();
  Filter across = {0}, down = {0};
  left -= window.x, right -= window.x, top -= window.y, bottom -= window.y;
  int made = make_filter(&across, side, left, right, window.width, plan->reverse_columns, 0) &&
             make_filter(&down, side, top, bottom, window.height, plan->reverse_rows, 0) &&
             resize(pixels->corner, pixels->stride, window.width, &across, &down, out, 3 * side);
  free(across.first), free(down.first);
  if (made && plan->swap) transpose(side, (void *)out);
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
// Notes the upright width and height of those that `make_pictures` takes.
EXPORT read_sizes(const uint8_t *data, const int64_t *lengths, int64_t count, int32_t (*sizes)[2]) {
  for (int64_t n = 0; n < count; n++) {
    Header header = {0};
    if (read_ppm_header(data, lengths[n], &header) || read_header(data, lengths[n], &header))
      sizes[n][header.swap] = header.width, sizes[n][!header.swap] = header.height;
    data += lengths[n] > 0 ? lengths[n] : 0;
  }
  return 0;
}

// Gives the nanoseconds that resizing took.
EXPORT make_pictures(const Library *library, const uint8_t *data, const int64_t *lengths,
                     int64_t count, const Crop *crops, int64_t side, int64_t scaled,
                     int64_t postpone, Plan *plans, uint8_t *out) {
  Pixels pixels = {0};
  for (int64_t n = 0; n < count; n++, out += side * side * 3) {
    Header header = {0};
    plans[n].state = REFUSED;
    int64_t rows = read_ppm_header(data, lengths[n], &header);
    if ((rows || read_header(data, lengths[n], &header)) && make_plan(header, crops[n], plans + n)) {
      if (n < postpone && suits_a_gpu(header))
        plans[n].state = POSTPONED;
      else if (make_picture(rows ? NULL : library, data + rows,
                            rows ? 3 * (int64_t)header.width : lengths[n], header, plans + n, side,
                            scaled, &pixels, out))
        plans[n].state = MADE;
    }
    data += lengths[n] > 0 ? lengths[n] : 0;
  }
  free(pixels.memory);
  return pixels.resizing_ns;
}

// A frame of a video. `how` has its `Crop`, and then its `Turn`. Gives 0 if that fails.
EXPORT resize_crop(const uint8_t *rows, int64_t stride, int64_t width, int64_t height,
                   const int32_t *how, int64_t side, uint8_t *out) {
  Header header = {
      .width = width, .height = height, .swap = how[5], .mirror_x = how[6], .mirror_y = how[7]};
  Pixels pixels = {0};
  Plan plan;
  int made = make_plan(header, *(const Crop *)how, &plan) &&
             make_picture(NULL, rows, stride, header, &plan, side, 0, &pixels, out);
  free(pixels.memory);
  return made;
}
