// Applies the steps that were chosen for each view of many samples, from their files to the batch.
// See workloads/transforms/kernel.py.
#include "affine.h"
#include "colour.h"
#include "output.h"
#include "ppm.h"
#include "sources.h"

// As `kernel.KINDS`. A step is its kind, the number of its parameters, and these.
enum {
  END, CROP, RESIZE, FLIP, PAD, AFFINE, BRIGHTNESS, CONTRAST, SATURATION, HUE, SHARPNESS, BLUR,
  SOLARISE, SOLARISE_ADD, POSTERISE, AUTOCONTRAST, EQUALISE, ERASE
};
typedef const double *Step;

INLINE Step after(Step step) { return step + 2 + (int)step[1]; }

typedef struct {
  Room images[2], source, spare, line;
  int current;  // of `images`
  Pixels decoded;
  const float *normals;  // 2¹⁶ quantiles of the normal distribution
  int64_t decoding_ns;
} Work;

static Room *next_room(Work *work) { return work->images + (work->current ^= 1); }

// `given` is a colour, and then the class for a mask.
static void fill_of(const double *given, int bytes, uint8_t fill[4]) {
  int32_t class = given[3];
  memset(fill, 0, 4);
  if (bytes == 4) memcpy(fill, &class, 4);
  else if (bytes == 1) *fill = class;
  else for (int c = 0; c < 3; c++) fill[c] = given[c];
}

// Whether the step has become a part of the placement.
static int fold(Placement *place, Step step, int bytes) {
  const double *p = step + 2;
  uint8_t fill[4];
  switch ((int)*step) {
    case CROP:
      crop_axis(&place->x, p[0], p[2]), crop_axis(&place->y, p[1], p[3]);
      return 1;
    case FLIP:
      flip_axis(p[0] ? &place->y : &place->x);
      return 1;
    case RESIZE: {
      int filter = bytes == 3 ? p[2] : p[3], symmetric = filter == BILINEAR || filter == BICUBIC;
      if (is_resized(place) || is_padded(place)) return 0;
      if (!symmetric && (place->x.reversed || place->y.reversed)) return 0;
      resize_axis(&place->x, p[0]), resize_axis(&place->y, p[1]), place->filter = filter;
      return 1;
    }
    case PAD:
      fill_of(p + 5, bytes, fill);
      if (p[4] != CONSTANT || (is_padded(place) && memcmp(fill, place->fill, 4))) return 0;
      place->x.before += p[0], place->y.before += p[1], place->x.after += p[2], place->y.after += p[3];
      memcpy(place->fill, fill, 4);
      return 1;
    default:
      return bytes != 3 && *step > AFFINE;  // a mask has no colours
  }
}

// Of the steps from `*step` on, as many as fold. It moves past them.
static Placement placement_of(Step *step, int width, int height, int bytes) {
  Placement place = {whole_axis(width), whole_axis(height)};
  while (fold(&place, *step, bytes)) *step = after(*step);
  return place;
}

static Step next_view(Step step) {
  while (*step != END) step = after(step);
  return after(step);
}

static Region region_for(Step step, int views, int width, int height, int scaled) {
  Region region = {{width - 1, 1}, {height - 1, 1}, scaled ? 8 : 1};
  int empty = 1;
  for (; views--; step = next_view(step)) {
    Placement place = placement_of(&step, width, height, 3);
    if (!place.x.kept || !place.y.kept) continue;
    Stretch xs = needed(&place, place.x, 0, 1), ys = needed(&place, place.y, 0, 1);
    region.xs = (Stretch){fmin(xs.low, region.xs.low), fmax(xs.high, region.xs.high)};
    region.ys = (Stretch){fmin(ys.low, region.ys.low), fmax(ys.high, region.ys.high)};
    double step = fmin((double)place.x.length / place.x.resized, (double)place.y.length / place.y.resized);
    // A JPEG's own shrinking aliases. The filter hides that if it still has some shrinking to do.
    step /= place.filter == BICUBIC ? 1.5 : 1.25;
    while (region.shrink > 1 && (!interpolates(&place) || step < region.shrink)) region.shrink /= 2;
    empty = 0;
  }
  return empty ? (Region){{0, 1}, {0, 1}, 1} : region;
}

// Brings `image` one step on, or several that fold. Its pixels are NULL if memory runs out.
INLINE Step apply(Step step, Image *image, Table *table, Work *work) {
  const double *p = step + 2;
  Image in = *image;
  uint8_t fill[4];
  if (*step < SOLARISE) apply_table(table, in);
  switch ((int)*step) {
    case PAD:
      if (p[4] != CONSTANT) {
        *image = padded(in, p[0], p[1], p[2], p[3], p[4], next_room(work));
        break;
      }  // fall through
    case CROP: case RESIZE: case FLIP: {
      Placement place = placement_of(&step, in.width, in.height, in.bytes);
      *image = placed((Source){in, 0, 0, 1}, &place, next_room(work));
      return step;
    }
    case AFFINE:
      fill_of(p + 10, in.bytes, fill);
      *image = new_image(next_room(work), p[0], p[1], in.bytes);
      int filter = in.bytes == 3 ? p[2] : NEAREST;
      if (image->pixels && !warp(in, p + 4, filter, p[3], fill, &work->spare, *image))
        image->pixels = NULL;
      break;
    case BRIGHTNESS: blend_with_level(in, 0, *p); break;
    case CONTRAST: blend_with_level(in, mean_grey(in), *p); break;
    case SATURATION: change_channels(in, SATURATING, *p); break;
    case HUE: change_channels(in, p[1] ? TURNING_IN_BYTES : TURNING, *p); break;
    case SHARPNESS:
      *image = new_image(next_room(work), in.width, in.height, 3);
      if (image->pixels) sharpen(in, *p, *image);
      break;
    case BLUR:
      if (!blur(in, p[0], p[1], p[2], &work->spare, &work->line)) image->pixels = NULL;
      break;
    case SOLARISE: EACH_ENTRY(table, value, value < *p ? value : 255 - value); break;
    case SOLARISE_ADD: EACH_ENTRY(table, value, value < 128 ? clamp(value + *p, 0, 255) : value); break;
    case POSTERISE: EACH_ENTRY(table, value, value & 0xFF00 >> (int)*p); break;
    case AUTOCONTRAST: case EQUALISE: stretch_or_equalise(in, table, *step == EQUALISE); break;
  }
  return after(step);
}

INLINE int make_view(Source source, int width, int height, Step step, Output out, int64_t sample,
                     Work *work) {
  int bytes = source.image.bytes;
  Placement place = placement_of(&step, width, height, bytes);
  Image image = placed(source, &place, next_room(work));
  Table table = {.pending = 0};
  while (image.pixels && *step != END && *step != ERASE)
    step = bytes != 3 && *step > AFFINE ? after(step) : apply(step, &image, &table, work);
  if (!image.pixels || image.width != out.width || image.height != out.height) return 0;
  uint8_t *row = out.rows + sample * area_of(image) * out.channels * out.value_bytes;
  write_values(image, &table, out, row);
  for (; *step == ERASE && bytes == 3; step = after(step)) erase(step + 2, out, row, work->normals);
  return 1;
}

#define MAKE_VIEW(name)                                                                          \
  static int name(Source source, int width, int height, Step step, Output out, int64_t sample, \
                  Work *work) {                                                                  \
    return make_view(source, width, height, step, out, sample, work);                            \
  }
MAKE_VIEW(make_view_plainly)
#ifdef AVX2
AVX2 MAKE_VIEW(make_view_avx2)
#endif

static Source source_of(const Library *libjpeg, const Deflate *libdeflate, Input input, int width,
                        int height, Step step, int views, int scaled, int bytes, Work *work) {
  Header header = {0};
  Source source = {{(uint8_t *)input.data, (size_t)width * bytes, width, height, bytes}, 0, 0, 1};
  if (input.decoded) return source;
  source.image.pixels = NULL;
  if (bytes == 1) source.image = png_mask(libdeflate, input, width, height, &work->source);
  if (bytes != 3) return source;
  int64_t start = read_ppm_header(input.data, input.size, &header);
  if (start && (source.image.pixels = room_for(&work->source, input.size)))
    memcpy(source.image.pixels, input.data + start, input.size - start);
  if (start || !libjpeg || !read_header(input.data, input.size, &header)) return source;
  Region region = region_for(step, views, width, height, scaled);
  return jpeg_source(libjpeg, input, header, region, &work->decoded, &work->source);
}

// `steps` has those of each view of each sample in turn. `sizes` are those of the upright pictures.
// Notes which samples it has `made`, and gives the nanoseconds that decoding took.
EXPORT make_views(const Library *libjpeg, const Deflate *libdeflate, const Input *inputs,
                  const int32_t (*sizes)[2], int64_t count, const double *steps,
                  const Output *outputs, int64_t views, int64_t scaled, const float *normals,
                  uint8_t *made) {
  Work work = {.normals = normals};
  int bytes = outputs->values ? 3 : outputs->value_bytes;
  int (*make)(Source, int, int, Step, Output, int64_t, Work *) = make_view_plainly;
#ifdef AVX2
  if (HAS_AVX2()) make = make_view_avx2;
#endif
  for (int64_t n = 0; n < count; n++) {
    int width = sizes[n][0], height = sizes[n][1];
    work.decoding_ns -= thread_ns();
    Source source = source_of(libjpeg, libdeflate, inputs[n], width, height, steps, views, scaled,
                              bytes, &work);
    work.decoding_ns += thread_ns();
    made[n] = source.image.pixels != NULL;
    for (int view = 0; view < views; view++, steps = next_view(steps))
      made[n] = made[n] && make(source, width, height, steps, outputs[view], n, &work);
  }
  free(work.images[0].memory), free(work.images[1].memory), free(work.source.memory);
  free(work.spare.memory), free(work.line.memory), free(work.decoded.memory);
  return work.decoding_ns;
}
