// Decodes the frames of one modality of a clip straight into its batch. See workloads/clips/native.py.
#include "header.h"
#include "libjpeg.h"
#include "png.h"

enum { MOST_PIXELS = 1 << 26 };  // what is larger is left to Pillow, and so to its limits

// As `frames._FRAME`.
typedef struct {
  const uint8_t *data;
  int64_t size;
  int32_t matrix[12];
} Frame;

static int read_rows(const Library *library, Frame frame, uint8_t *strip, Target *target) {
  int64_t height = target->form.height, pitch = 3 * target->form.width;
  Decoder decoder = {0};
  Errors errors;
  catch_errors(library, &decoder, &errors);
  if (setjmp(errors.escape)) {
    library->destroy(&decoder);
    return 0;
  }
  open_as_rgb(library, &decoder, frame.data, frame.size);
  library->start(&decoder);
  if (decoder.out_height != height || decoder.out_width != pitch / 3 || decoder.out_components != 3)
    escape(&decoder);
  uint8_t *rows[STRIP];
  for (int n = 0; n < STRIP; n++) rows[n] = strip + n * pitch;
  for (int64_t top = 0; top < height; top += STRIP) {
    int64_t count = height - top < STRIP ? height - top : STRIP;
    for (int64_t done = 0, read; done < count; done += read)
      if (!(read = library->read_rows(&decoder, rows + done, count - done))) escape(&decoder);
    put_rows(target, top, count, strip, pitch, 3);
  }
  library->destroy(&decoder);
  return 1;
}

static int put_jpeg(const Library *library, Frame frame, Target *target) {
  uint8_t *strip = malloc(STRIP * 3 * target->form.width);
  int sound = strip && read_rows(library, frame, strip, target);
  free(strip);
  return sound;
}

enum { OTHER, PNG, JPEG };

static int kind_of(Frame frame, Form *form) {
  Header header = {0};
  int kind = png_form(frame.data, frame.size, form) ? PNG : OTHER;
  if (!kind && read_header(frame.data, frame.size, &header)) {
    *form = (Form){header.height, header.width, 3, 1};
    kind = JPEG;
  }
  int64_t pixels = kind ? form->height * form->width : 0;
  return 0 < pixels && pixels <= MOST_PIXELS ? kind : OTHER;
}

// Gives the kind of the first frame, and fills in its form.
EXPORT first_form(const Frame *frames, Form *form) { return kind_of(*frames, form); }

// `form` is the first frame's, and must suit `meaning`. A library may be NULL. Gives -1 unless it
// has put every frame; else, if `timed`, the nanoseconds that were not spent on decoding.
EXPORT put_clip(const Library *libjpeg, const Deflate *libdeflate, const Frame *frames,
                int64_t count, const Form *form, int64_t meaning, int64_t flip_x, int64_t flip_y,
                int64_t timed, uint8_t *out, uint8_t *mask) {
  Target target = {*form, meaning, flip_x, flip_y, timed, .out = out, .mask = mask};
  for (int64_t n = 0; n < count; n++) {
    Frame frame = frames[n];
    Form own;
    memcpy(target.matrix, frame.matrix, sizeof target.matrix);
    int kind = kind_of(frame, &own);
    if (!kind || memcmp(&own, form, sizeof own)) return -1;
    if (kind == PNG ? !libdeflate || !put_png(libdeflate, frame.data, frame.size, &target)
                    : !libjpeg || meaning != COLOURS || !put_jpeg(libjpeg, frame, &target))
      return -1;
    target.out += own.height * own.width * out_step(&target);
    if (mask) target.mask += own.height * own.width;
  }
  return target.spent_ns;
}

// For RGB that something else has decoded.
EXPORT put_pixels(const uint8_t *pixels, int64_t height, int64_t width, int64_t flip_x,
                  int64_t flip_y, const int32_t *matrix, uint8_t *out) {
  Target target = {{height, width, 3, 1}, COLOURS, flip_x, flip_y, .out = out};
  memcpy(target.matrix, matrix, sizeof target.matrix);
  put_rows(&target, 0, height, pixels, 3 * width, 3);
  return 0;
}
