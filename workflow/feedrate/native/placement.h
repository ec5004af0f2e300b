// Crops, one resize, flips and padding in a row are folded into one placement. It then takes one
// pass, which reads only the pixels that reach the result.
#pragma once
#include "image.h"

// As `steps.FILTERS`. The last two are the nearest pixels of torch, and the first is Pillow's.
enum { NEAREST, BILINEAR, BICUBIC, NEAREST_FLOOR, NEAREST_EXACT };

typedef struct {
  int start, length;  // the stretch of the source that is resized
  int resized;  // its length then
  int first, kept;  // the part of that which is kept
  int reversed;
  int before, after;  // padding
} Axis;

typedef struct {
  Axis x, y;
  int filter;
  uint8_t fill[4];
} Placement;

// A part of a picture, which may have been shrunk as it was decoded.
typedef struct {
  Image image;
  int left, top;  // where its corner is in the picture
  int shrink;
} Source;

static Axis whole_axis(int length) { return (Axis){0, length, length, 0, length}; }
static int extent_of(Axis axis) { return axis.before + axis.kept + axis.after; }

static int is_resized(const Placement *place) {
  return place->x.length != place->x.resized || place->y.length != place->y.resized;
}

static int is_padded(const Placement *place) {
  return place->x.before || place->x.after || place->y.before || place->y.after;
}

static int interpolates(const Placement *place) {
  return is_resized(place) && (place->filter == BILINEAR || place->filter == BICUBIC);
}

static void crop_axis(Axis *axis, int at, int count) {
  int low = clamp(at - axis->before, 0, axis->kept);
  int high = clamp(at + count - axis->before, 0, axis->kept);
  axis->first += axis->reversed ? axis->kept - high : low;
  axis->before = clamp(axis->before - at, 0, count);
  axis->kept = high - low;
  axis->after = count - axis->before - axis->kept;
}

static void flip_axis(Axis *axis) {
  int before = axis->before;
  axis->before = axis->after, axis->after = before, axis->reversed = !axis->reversed;
}

static void resize_axis(Axis *axis, int size) {
  *axis = (Axis){axis->start + axis->first, axis->kept, size, 0, size, axis->reversed};
}

typedef struct {
  int low, high;
} Stretch;

// The pixels of the picture that the kept part is made of, in units of `shrink` from `origin`.
static Stretch needed(const Placement *place, Axis axis, int origin, int shrink) {
  double step = (double)axis.length / axis.resized;
  double reach = !is_resized(place) ? 0 : (place->filter == BICUBIC ? 2 : 1) * fmax(step, 1);
  int low = axis.start + clamp(floor_of(axis.first * step - reach), 0, axis.length) - origin;
  int high = axis.start - origin +
             clamp(-floor_of(-(axis.first + axis.kept) * step - reach), 0, axis.length);
  return (Stretch){low / shrink, (high + shrink - 1) / shrink};
}

static int filter_for(Filter *filter, const Placement *place, Axis axis, int origin, int shrink,
                      Stretch used) {
  double step = (double)axis.length / axis.resized;
  double start = (axis.start - origin + axis.first * step) / shrink - used.low;
  return make_filter(filter, axis.kept, start, start + axis.kept * step / shrink,
                     used.high - used.low, axis.reversed, place->filter == BICUBIC);
}

static int interpolate(Source from, const Placement *place, Image out) {
  Stretch xs = needed(place, place->x, from.left, from.shrink);
  Stretch ys = needed(place, place->y, from.top, from.shrink);
  Filter across = {0}, down = {0};
  int made = filter_for(&across, place, place->x, from.left, from.shrink, xs) &&
             filter_for(&down, place, place->y, from.top, from.shrink, ys) &&
             resize(pixel_of(from.image, xs.low, ys.low), from.image.stride, xs.high - xs.low,
                    &across, &down, out.pixels, out.stride);
  free(across.first), free(down.first);
  return made;
}

// Each library's own arithmetic decides where a centre falls between two pixels.
static void nearest_offsets(Axis axis, int filter, int origin, ptrdiff_t unit, ptrdiff_t *offsets) {
  double step = (double)axis.length / axis.resized, centre = step / 2;
  float scale = (float)axis.length / axis.resized;
  for (int n = 0; n < axis.first + axis.kept; n++, centre += step) {
    if (n < axis.first) continue;
    int at = filter == NEAREST_FLOOR ? n * scale : filter == NEAREST_EXACT ? (n + 0.5f) * scale : 0;
    at = filter < NEAREST_FLOOR ? (int)centre : at;
    int place = axis.reversed ? axis.first + axis.kept - 1 - n : n - axis.first;
    offsets[place] = (axis.start + clamp(at, 0, axis.length - 1) - origin) * unit;
  }
}

static void gather(const uint8_t *pixels, const ptrdiff_t *columns, const ptrdiff_t *rows,
                   int in_order, Image out) {
  size_t size = (size_t)out.width * out.bytes;
  for (int y = 0; y < out.height; y++) {
    uint8_t *restrict row = pixel_of(out, 0, y);
    const uint8_t *from = pixels + rows[y];
    if (in_order) memcpy(row, from + columns[0], size);
    else if (y && rows[y] == rows[y - 1]) memcpy(row, row - out.stride, size);
    else if (out.bytes == 1) for (int x = 0; x < out.width; x++) row[x] = from[columns[x]];
    else if (out.bytes == 3) for (int x = 0; x < out.width; x++) memcpy(row + 3 * x, from + columns[x], 3);
    else for (int x = 0; x < out.width; x++) memcpy(row + 4 * x, from + columns[x], 4);
  }
}

static int pick_nearest(Source from, const Placement *place, Image out) {
  ptrdiff_t *columns = malloc(sizeof *columns * (out.width + out.height));
  if (!columns) return 0;
  nearest_offsets(place->x, place->filter, from.left, out.bytes, columns);
  nearest_offsets(place->y, place->filter, from.top, from.image.stride, columns + out.width);
  int in_order = !is_resized(place) && !place->x.reversed;
  gather(from.image.pixels, columns, columns + out.width, in_order, out);
  free(columns);
  return 1;
}

static Image placed(Source from, const Placement *place, Room *room) {
  Axis x = place->x, y = place->y;
  Image out = new_image(room, extent_of(x), extent_of(y), from.image.bytes);
  if (!out.pixels) return out;
  for (int row = 0; row < out.height && is_padded(place); row++) {
    int inside = row >= y.before && row < y.before + y.kept;
    fill_row(pixel_of(out, 0, row), inside ? x.before : out.width, place->fill, out.bytes);
    if (inside) fill_row(pixel_of(out, x.before + x.kept, row), x.after, place->fill, out.bytes);
  }
  Image part = {pixel_of(out, x.before, y.before), out.stride, x.kept, y.kept, out.bytes};
  if (x.kept && y.kept && !(interpolates(place) ? interpolate : pick_nearest)(from, place, part))
    out.pixels = NULL;
  return out;
}
